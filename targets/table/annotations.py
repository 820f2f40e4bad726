"""Words that make a number something other than a result: goals, estimates and footnotes."""

import re
from collections.abc import Iterable

GOAL = re.compile(
    r"((design|our|project|product|customer|system|latency|power|energy|performance|real.?time"
    r"|max|upper|hard|spec|target)[ _])*"
    r"((target|budget|goal|spec|specification|requirement|limit|objective|constraint)s?|required)"
    r"([ _](values?|max|latency|power|energy))?( ?[(\[].*[)\]]| ?[:<≤@].*| for .*)?[ *†=.]*",
    re.IGNORECASE,
)
GUESSED = re.compile(
    r"\b(est|estimate[ds]?|predicted|projected|expected|calculated|extrapolated"
    r"|interpolated|simulated|theoretical|modell?ed|not measured)\b",
    re.IGNORECASE,
)
PARTIAL = re.compile(
    r"\bper[ -](?!inf|invo|frame|im(age|g)|prediction|run|iteration|period)"
    r"|\bexcl(\b|ud)|\bnot includ",
    re.IGNORECASE,
)
"""It finds a remark by which a figure is not that of one whole inference."""
MARK = re.compile(r"\*+|†+|[⁰¹²³⁴-⁹]+")
FOOTNOTE = re.compile(rf"(?:# ?|notes?: ?)?\(?({MARK.pattern})\)?[ :=]*(\w.*)", re.IGNORECASE)


def footnotes_in(notes: Iterable[str]) -> dict[str, str]:
    """Return the first text that each mark is given. A line may hold several footnotes."""
    found: dict[str, str] = {}
    for note in filter(FOOTNOTE.match, notes):
        for mark, text in re.findall(rf"({MARK.pattern})\)?[ :=]*([^*†⁰¹²³⁴-⁹]+)", note):
            found.setdefault(mark, text.strip(" ,;"))
    return found
