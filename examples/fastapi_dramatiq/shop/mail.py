def send(to, subject):
    """Stands in for a mail service's client."""
    print(f"To {to}: {subject}")
