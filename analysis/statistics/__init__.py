"""Statistics on arrays. Nothing here draws or knows of studies."""
