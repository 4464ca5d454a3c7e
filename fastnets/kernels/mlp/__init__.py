"""Multilayer networks. ``layout`` says where everything lies; the other modules each do one pass."""
