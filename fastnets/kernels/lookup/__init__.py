"""Networks whose first layer looks up its inputs."""
