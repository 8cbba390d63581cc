"""What a job printed, and the proofs that are demanded of it.

A component that is not found, or that declines, leaves the calls to Open MPI's own, and every case
still passes. So a job passes only if qpchain's report accounts for its calls, and only if some
proof expects each line that it printed.

A proof takes an Outcome and yields what is wrong with it.
"""

import re

ROLES = ("barrier", "regular", "sync", "credit", "large-buffer")
REPORT_LINE = re.compile(r"qpchain:( engine| topology)?( [\w-]+=\S+)+$")


def forms_of(collective):
    return collective, f"i{collective}", f"{collective}_init"


def fields_of(line):
    return dict(re.findall(r"([\w-]+)=(\S+)", line))


class Outcome:
    def __init__(self, command, status, text):
        self.command = command
        # None after a timeout.
        self.status = status
        self.text = text
        self.baseline = None
        self.unexplained = text.splitlines()
        # A harmless race in Open MPI's launcher.
        self.take("plm:[rs]sh: Warning: setpgid")
        self.take("^note: ")
        self.report = [fields_of(line) for line in self.take(REPORT_LINE)]

    def take(self, pattern):
        """The lines that match, which then count as expected."""
        taken = [line for line in self.unexplained if re.search(pattern, line)]
        self.unexplained = [line for line in self.unexplained if line not in taken]
        return taken

    def rows(self, key, **wanted):
        return [row for row in self.report if key in row and wanted.items() <= row.items()]

    def total(self, key, **wanted):
        return sum(int(row[key]) for row in self.rows(key, **wanted))


def verdict(job, outcome):
    if outcome.status is None:
        yield "timed out"
        return
    for proof in job.proofs:
        yield from proof(outcome)
    if job.ends_in_error:
        if outcome.status == 0:
            yield "the job was to end in an error"
        yield from outcome.take(r"^not ok |^rank \d+, |Segmentation fault|terminate called")
        return

    if outcome.status != 0:
        yield f"exit status {outcome.status}"
    if job.program:
        if job.over is not None:
            yield from ran_everything(outcome, {}, job.over)
        return
    passed = [line.split()[1] for line in outcome.take(r"^ok ")]
    for case in job.cases.split():
        if not case.startswith("--") and case not in passed:
            yield f"the case {case} did not pass"
    made = fields_of(" ".join(outcome.take(r"^made\b")))
    if job.over is not None:
        yield from ran_everything(outcome, made, job.over)
    if outcome.unexplained:
        yield f"unexpected output: {outcome.unexplained[0]}"


def ran_everything(outcome, made, over):
    if not outcome.rows("calls"):
        yield "the report shows no call"
        return
    for collective, calls in made.items():
        if (reported := outcome.total("calls", collective=collective)) < int(calls):
            yield f"{calls} calls of {collective} were made, but {reported} are in the report"
    for row in outcome.rows("fallbacks"):
        yield f"{row['collective']} fell back: {row['reason']}"
    used = {row["transport"] for row in outcome.rows("role") if int(row["messages"])}
    if used != set(over.split()):
        yield f"ran over '{' '.join(sorted(used))}', not '{over}'"


def all_roles(transport):
    def proof(outcome):
        for role in ROLES:
            if not outcome.total("messages", transport=transport, role=role):
                yield f"no message had the role {role} on {transport}"
    return proof


def only_the_board(outcome):
    """Rank 0 has posted and read, and has no connection."""
    if not outcome.total("messages", role="board") or not outcome.total("reads", role="board"):
        yield "the report shows no use of the board"
    yield from (f"the role {row['role']} was connected" for row in outcome.rows("role")
                if row["role"] != "board")


def ran_algorithms(algorithms, only=True):
    """In all three forms, and with `only`, nothing else ran for those collectives."""
    def proof(outcome):
        for collective, algorithm in algorithms.items():
            for form in forms_of(collective):
                ran = {row["algorithm"] for row in outcome.rows("calls", collective=form)}
                if algorithm not in ran or (only and len(ran) > 1):
                    yield f"{form} ran {sorted(ran)}, not {algorithm}"
    return proof


def ran_beside_library(collective):
    def proof(outcome):
        if all(row["algorithm"] == "library" for row in outcome.rows("calls", collective=collective)):
            yield f"qpchain ran no {collective} itself"
    return proof


def ran(collective, calls=1):
    def proof(outcome):
        if outcome.total("calls", collective=collective) < calls:
            yield f"the report has fewer than {calls} calls of {collective}"
    return proof


def did_not_run(collective):
    def proof(outcome):
        if outcome.total("calls", collective=collective):
            yield f"qpchain ran {collective}"
    return proof


def may_fall_back(collective, reason):
    def proof(outcome):
        rows = outcome.rows("fallbacks", collective=collective, reason=reason)
        outcome.report = [row for row in outcome.report if row not in rows]
        return ()
    return proof


def fell_back(collective, reason):
    def proof(outcome):
        rows = outcome.rows("fallbacks", collective=collective, reason=reason)
        if not rows:
            yield f"{collective} did not fall back with reason={reason}"
        outcome.report = [row for row in outcome.report if row not in rows]
    return proof


def saw(**topology):
    def proof(outcome):
        for key, count in topology.items():
            if outcome.total(key) != count:
                yield f"qpchain saw {outcome.total(key)} {key}, not {count}"
    return proof


def no_report(outcome):
    if outcome.report:
        yield "there is a report"


def prints(pattern, least=1, most=1):
    def proof(outcome):
        if not least <= (count := len(outcome.take(pattern))) <= most:
            yield f"{count} lines match {pattern!r}"
    return proof


def one_message(*words):
    """qpchain says one thing in the whole job, and it holds all the words."""
    def proof(outcome):
        lines = outcome.take(r"qpchain")
        if len(lines) != 1:
            yield f"{len(lines)} messages from qpchain"
        yield from (f"the message lacks {word!r}" for word in words if word not in "".join(lines))
    return proof


def beyond_baseline(key, least, most, **wanted):
    """Set-up costs the same in both jobs, so the difference belongs to the extra calls."""
    def proof(outcome):
        if not outcome.rows(key, **wanted) or not outcome.baseline.rows(key, **wanted):
            yield f"the report has no {key}"
            return
        extra = outcome.total(key, **wanted) - outcome.baseline.total(key, **wanted)
        outcome.text += f"extra {key}: {extra}\n"
        if not least <= extra <= most:
            yield f"the extra calls cost {extra} {key}, not {least} to {most}"
    return proof


def answers_as_baseline(pattern, count):
    def proof(outcome):
        ours, theirs = outcome.take(pattern), outcome.baseline.take(pattern)
        if outcome.baseline.report:
            yield "qpchain ran in the job that it is compared with"
        if len(ours) != count or ours != theirs:
            yield f"the answers are {ours}, but should be {count} and equal {theirs}"
    return proof
