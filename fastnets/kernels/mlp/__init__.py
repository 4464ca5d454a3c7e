"""Multilayer networks. ``layout`` says where everything lies; the other modules do the work."""
