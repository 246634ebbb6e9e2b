"""`racekit scan` beside Semgrep with three rules, on a generated project or on the ones named.

python benchmarks/scan.py [PROJECT...] [--semgrep PROGRAM] [--lines 200000] [--tenfold]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import medians

from racekit.rule.project import Project

RULES = Path(__file__).with_name("scan_rules.yml")
MODELS_IN_AN_APP = 8

HEADS = {
    "models": "from django.db import models\n",
    "tasks": "from celery import shared_task\n\nfrom . import models\n",
    "services": (
        "import logging\n\nfrom django.db import transaction\n\n"
        "from app{before} import models as others\n\nfrom . import models, tasks\n\n"
        "logger = logging.getLogger(__name__)\n"
    ),
    "views": (
        "from django.http import JsonResponse\nfrom django.shortcuts import get_object_or_404\n"
        "from django.views import View\n\nfrom . import models, services\n"
    ),
}
BODIES = {
    "models": '''

class Order{n}(models.Model):
    """An order, with the prices as they were when it was placed."""

    status = models.CharField(
        max_length=20,
        choices=[("open", "Open"), ("paid", "Paid"), ("closed", "Closed")],
        default="open",
    )
    total = models.DecimalField(max_digits=10, decimal_places=2)
    note = models.TextField(blank=True, default="")

    class Meta:
        ordering = ["-id"]
        verbose_name = "order"

    def __str__(self):
        return f"Order {{self.pk}}"

    def as_json(self):
        return {{
            "id": self.pk,
            "status": self.status,
            "total": str(self.total),
        }}
''',
    "tasks": """

@shared_task(max_retries=3)
def send_receipt{n}(order_id):
    order = models.Order{n}.objects.get(pk=order_id)
    if order.status != "paid":
        return None
    return order.as_json()
""",
    "services": '''

def price{n}(order, *, discount=None):
    """The total after any discount, and never below zero."""
    total = order.total
    if discount is not None:
        total -= discount
    for other in others.Order{n}.objects.filter(status="open")[:10]:
        logger.debug("Compared with %s", other.as_json())
    return max(total, 0)


def notify{n}(order):
    tasks.send_receipt{n}.delay(order.pk)


def pay{n}(order, discount=None):
    with transaction.atomic():
        order.total = price{n}(order, discount=discount)
        order.status = "paid"
        order.save(update_fields=["total", "status"])
        {enqueue}
    return order
''',
    "views": """

class OrderView{n}(View):
    def get(self, request, pk):
        order = get_object_or_404(models.Order{n}, pk=pk)
        return JsonResponse(order.as_json())

    def post(self, request, pk):
        order = get_object_or_404(models.Order{n}, pk=pk)
        try:
            services.pay{n}(order, discount=request.POST.get("discount"))
        except ValueError as error:
            return JsonResponse({{"error": str(error)}}, status=400)
        return JsonResponse(order.as_json())
""",
}


def generate(root, lines):
    """Returns the number of bugs, which is one in each application."""
    apps = 0
    while lines > 0:
        folder = root / f"app{apps}"
        folder.mkdir(parents=True)
        (folder / "__init__.py").touch()
        for name, body in BODIES.items():
            text = HEADS[name].format(before=max(apps - 1, 0))
            for n in range(MODELS_IN_AN_APP):
                call = f"notify{n}(order)"
                enqueue = f"transaction.on_commit(lambda: {call})" if n else call
                text += body.format(n=n, enqueue=enqueue)
            (folder / f"{name}.py").write_text(text)
            lines -= text.count("\n")
        apps += 1
    return apps


def copy_application(source, root):
    """Both tools get the same files: the scan itself leaves out tests and migrations."""
    for file in Project(source).application_files():
        copy = root / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def scan(root):
    """The number of findings, and the peak memory in MB."""
    command = [Path(sys.executable).with_name("racekit"), "scan", root, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        findings = json.load(process.stdout)["findings"]
        _, _, usage = os.wait4(process.pid, 0)
    return len(findings), usage.ru_maxrss / 1024


def semgrep(program, root):
    offline = ["--metrics=off", "--disable-version-check", "--no-git-ignore"]
    command = [program, "scan", "--config", RULES, "--json", "--quiet", *offline, root]
    assert json.loads(subprocess.check_output(command))["paths"]["scanned"]


def compare(name, root, options):
    lines = sum(file.read_bytes().count(b"\n") for file in root.rglob("*.py"))
    findings, memory = scan(root)
    times = medians(
        options.rounds, racekit=lambda: scan(root), semgrep=lambda: semgrep(options.semgrep, root)
    )
    print(
        f"{name}: {lines:,} lines, {findings} findings. racekit {times['racekit']:.1f} s in "
        f"{memory:.0f} MB, Semgrep {times['semgrep']:.1f} s: "
        f"{times['semgrep'] / times['racekit']:.2f} times its speed"
    )
    return findings, times["racekit"]


def compare_generated(directory, options):
    bugs = generate(directory / "small", options.lines)
    findings, seconds = compare("generated", directory / "small", options)
    assert findings == bugs
    if options.tenfold:
        bugs = generate(directory / "large", options.lines * 10)
        start = time.perf_counter()
        findings, memory = scan(directory / "large")
        assert findings == bugs
        ratio = (time.perf_counter() - start) / seconds
        print(f"Ten times the lines: {ratio:.1f} times as long, in {memory:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", type=Path)
    parser.add_argument("--semgrep", default=shutil.which("semgrep"))
    parser.add_argument("--lines", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true")
    options = parser.parse_args()
    if not options.semgrep:
        parser.error("install Semgrep, or name it with --semgrep")
    with tempfile.TemporaryDirectory() as directory:
        for number, project in enumerate(options.projects):
            copy_application(project.resolve(), root := Path(directory, str(number)))
            compare(project.name, root, options)
        if not options.projects:
            compare_generated(Path(directory), options)


if __name__ == "__main__":
    main()
