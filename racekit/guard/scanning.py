"""The scan of the guarded project, which its fixes and its list of unreached lines share."""

from functools import lru_cache

from racekit.rule import settings
from racekit.rule.comments import AllowComments
from racekit.rule.project import Project
from racekit.scan.finding import scan
from racekit.scan.results import Scan
from racekit.scan.summary import apply_allowances


@lru_cache(maxsize=1)
def scanned(project: Project) -> Scan:
    chosen = settings.load(project.root)
    found = scan(project, chosen)
    apply_allowances(found, AllowComments(project), chosen.allow)
    return found
