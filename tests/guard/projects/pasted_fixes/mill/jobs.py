from celery import Celery

app = Celery("mill", broker="memory://")
app.conf.task_always_eager = True
received = []


@app.task(bind=True)
def grind(self, what, fine=False):
    received.append((what, fine, self.request.id))
