"""Prints each publication that Django's mail makes, and then the size of the outbox."""

from racekit.probes import registry, stream
from racekit.probes.outside import MAIL


class Printer(stream.Listener):
    def after_publish(self, publication):
        print(publication.category)


with registry.probing(MAIL), stream.listening(Printer()):
    from django.conf import settings
    from django.core import mail

    settings.configure(EMAIL_BACKEND="django.core.mail.backends.locmem.EmailBackend")
    message = ("Paid", "Thanks", "shop@shop.invalid", ["ann@shop.invalid"])
    mail.send_mail(*message)
    mail.send_mass_mail([message, message])
    mail.send_mail(*message[:3], [])
mail.send_mail(*message)
print(len(mail.outbox))
