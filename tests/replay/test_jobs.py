"""A jobs file as people save it gives the result of a clean one, or a message with the row and the cause."""

import pytest

from berth.config import load_configuration
from berth.errors import UserError
from berth.manifests.files import read_files
from berth.replay.jobs import read_jobs
from berth.replay.site import Site
from tests.builders import GPU
from tests.commands import EXAMPLES

HEADER = f"name,namespace,submit,duration,pods,{GPU},cpu"
CLEAN = f"{HEADER}\nthé,vision,0,3600,1,1,0.5\nb,speech,1200.5,14400,2,8,16\n"
EXPECTED = [
    ("thé", "vision", 0, 3600, 1, {GPU: 1000, "cpu": 500}),
    ("b", "speech", 1200.5, 14400, 2, {GPU: 8000, "cpu": 16000}),
]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture(scope="module")
def site():
    return Site(read_files([EXAMPLES / "replay/cluster.yaml"]), [load_configuration(None)], pytest.fail)


@pytest.fixture
def read(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, warn=pytest.fail, name="jobs.csv"):
        path = (tmp_path / name).relative_to(tmp_path)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_jobs(path, site, warn)

    return read


def fields(jobs):
    return [(j.name, j.namespace, j.submit, j.duration, j.pods, j.requests) for j in jobs]


def with_times(first, second):
    return CLEAN.replace("vision,0", f"vision,{first}").replace("1200.5", second)


SAVED = {
    "clean": CLEAN,
    "Excel's UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "semicolons": f"sep=;\n{SEMICOLONS}",
    "decimal commas": SEMICOLONS.replace(".5", ",5"),
    "thousands points": SEMICOLONS.replace(".5", ",5").replace("3600", "3.600").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("3600", '"3,600"').replace("1200.5", '"1,200.5"'),
    "thousands spaces": CLEAN.replace("14400", "14\u202f400"),
    "other spellings of numbers": CLEAN.replace("3600", "3.6E+03")
    .replace(",2,8,", ",2.0,8.0,")
    .replace("0.5\n", "500m\n"),
    "title and empty rows": f"Jobs of March,,\n,,\n{CLEAN}\n,,,,,,\n  \n",
    "capitals and spaces": CLEAN.replace(HEADER, HEADER.upper()).replace(",", " , "),
    "a last empty column": CLEAN.replace("\n", ",\n"),
    "other orders": "\n".join(",".join(CLEAN.split()[row].split(",")[::-1]) for row in (0, 2, 1)),
    "times": with_times("2025-03-01 23:50:00", "2025-03-02T00:10:00.5"),
    "times with one digit": with_times("2025/3/1 9:30", "2025-03-01 9:50:00.5"),
    "times with the day first": with_times("31.01.2025 23:50", "1.2.2025 0:10:00.5"),
    "times in UTC": with_times("2025-03-01 09:30:00 UTC", "2025-03-01T09:50:00.5Z"),
    "spaces after quotes": CLEAN.replace("b,", '"b" ,').replace(",16", ',"16" '),
    "times in zones": with_times("2025-03-01T09:00Z", "2025-03-01T14:50:00.5+05:30"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_reads_as_the_clean_file(read, form):
    assert fields(read(SAVED[form])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "found no header row with the columns name, namespace, submit, duration"),
        (HEADER, "row 1: there are no jobs"),
        (CLEAN.replace("duration", "time"), "row 1: the header lacks the column duration"),
        (CLEAN.replace(GPU, "GPUs"), f"row 1: unknown column 'gpus'; did you mean {GPU}?"),
        (CLEAN.replace("cpu", "pods"), "row 1: the column pods is there twice"),
        ("name,namespace,submit,duration\na,vision,0,1", f"no column names a resource, such as {GPU}"),
        (
            f"Title\n\n{CLEAN}".replace("14400", "#REF!"),
            "row 5: duration: '#REF!' must be a number of seconds",
        ),
        (CLEAN.replace("3600", "nan"), "row 2: duration: 'nan' must be"),
        (CLEAN.replace("3600", "-1"), "row 2: duration: '-1' must be"),
        (CLEAN.replace("3600", "1e99"), "row 2: duration: '1e99' must be"),
        (CLEAN.replace("3600", ""), "row 2: duration: it is empty"),
        (CLEAN.replace(",2,8", ",0,8"), "row 3: pods: '0' must be a whole number from 1"),
        (CLEAN.replace(",2,8", ",2000000,8"), "row 3: pods: the jobs have more than 1,000,000 pods"),
        (CLEAN.replace(",2,8", ",2,0.5"), f"row 3: {GPU}: '0.5' must be a whole number"),
        (CLEAN.replace(",16", ",16 cores"), "row 3: cpu: '16 cores' is not a quantity"),
        (CLEAN.replace(",8,16", ""), "row 3: it has 5 cells, and the header has 7"),
        (CLEAN.replace("3600", "3,600"), "row 2: it has 8 cells, and the header has 7"),
        (
            SEMICOLONS.replace(".5", "").replace("3600", "3.600"),
            "row 2: duration: '3.600' may be a fraction or",
        ),
        (CLEAN.replace("b,speech", "thé,vision"), "row 3: name: row 2 is also vision/thé"),
        (CLEAN.replace("vision", "Vision"), "row 2: namespace: there is no namespace 'Vision'; did you mean"),
        (f"{CLEAN}Total,,1200.5,18000,3,9,16.5", "row 4: namespace: it is empty"),
        (
            with_times("1/3/2025 9:00", "2/3/2025 9:00"),
            "row 2: submit: '1/3/2025 9:00' must be seconds, or a time",
        ),
        (
            with_times("0", "2025-03-01"),
            "row 3: submit: this is a time without a zone, and the first job's is a",
        ),
        (
            with_times("2025-03-01", "1970-01-01"),
            "row 2: submit: it is more than ten years after that of row 3",
        ),
        (CLEAN.replace("b,", '"b,') + "x" * 200_000, "row 3: field larger than field limit"),
        (
            f"{HEADER},deadline\na,vision,0,60,1,1,1,59",
            "row 2: deadline: it is the longest that a run may take",
        ),
        (f"{HEADER},priority\na,vision,0,60,1,1,1,high", "row 2: priority: 'high' is neither a number nor"),
        (CLEAN.replace(",0.5", ',"0.5'), "row 2: unexpected end of data; is a quote left open?"),
        (with_times("1.74E+09", "1.74E+09"), "row 2: submit: '1.74E+09' is a Unix time that has lost digits"),
        (CLEAN.replace(GPU, f"{GPU}s"), f"row 1: no node has {GPU}s; did you mean {GPU}?"),
        (f"{HEADER},rack\na,vision,0,60,1,1,1,yes", "for a rack; expected one of"),
    ],
    ids=lambda value: value[:40] if "\n" not in value else "",
)
def test_a_mistake_is_named(read, content, message):
    with pytest.raises(UserError, match=r"^jobs\.csv: ") as error:
        read(content)
    assert message in str(error.value)


def test_a_workbook_is_refused_with_what_to_do(read):
    with pytest.raises(UserError, match="save the sheet as CSV"):
        read(b"PK\3\4", name="jobs.XLSX")


def test_unused_columns_and_namespaces_without_a_quota_get_a_warning(read):
    warnings = []
    (job,) = read(f"name,namespace,submit,duration,{GPU},cost/hour\na,visoin,5,60,,3", warnings.append)
    assert (job.pods, job.requests, job.submit) == (1, {}, 5)
    assert warnings == [
        "jobs.csv: these columns are not used: cost/hour",
        "these namespaces of the jobs have no quota: visoin",
    ]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (with_times("45688.4", "45695.6"), "looks like a spreadsheet's days"),
        (CLEAN.replace("cpu", "memory"), "add a unit"),
    ],
    ids=["dates as days", "memory in bytes"],
)
def test_a_number_that_was_probably_meant_otherwise_gets_a_warning(read, content, warning):
    warnings = []
    read(content, warnings.append)
    assert [warning in one for one in warnings] == [True]
