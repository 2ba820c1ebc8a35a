"""Model calls: the hooks through which clients are seen, and what the calls cost."""
