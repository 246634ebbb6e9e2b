from rich.console import Console

from racekit.findings import Moment
from racekit.reports.console import timeline

ORDER = "7d58a55b-6d71-4e6e-8e0b-0d515972dc71"
LOOKALIKE = "7d58ffff-6d71-4e6e-8e0b-0d515972dc71"


def shown(*texts):
    moments = [Moment("job", None, text, committed="present", culprit=True) for text in texts]
    terminal = Console(width=100, color_system=None)
    with terminal.capture() as captured:
        terminal.print(timeline(moments, entity=f"orders={ORDER}"))
    return captured.get()


def test_the_marked_step_keeps_its_number():
    assert shown("BEGIN").splitlines()[-1].startswith(">> 1 ")


def test_a_uuid_is_cut_to_its_ends():
    assert shown(f"start ship({ORDER})").count("7d58..dc71") == 2


def test_uuids_with_the_same_ends_stay_whole():
    output = shown(LOOKALIKE)
    assert ORDER in output
    assert LOOKALIKE in output
