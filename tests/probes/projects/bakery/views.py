from bakery.jobs import enqueue as later

__all__ = ["later"]
