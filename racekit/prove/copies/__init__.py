"""Private copies of an application's databases, and the means to keep it on them."""
