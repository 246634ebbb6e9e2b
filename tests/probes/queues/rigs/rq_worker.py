from rq import SimpleWorker


class Worker(SimpleWorker):
    """Takes no commands: RQ can wait a minute for the thread that listens for them to stop."""

    def subscribe(self):
        self.pubsub_thread = None

    def _install_signal_handlers(self):
        """They would outlive it."""
