import pytest

from tests.policies.paper import Paper, lanes
from tracekit_schemas.errors import TracekitError


@pytest.fixture(scope="module")
def paper():
    """Lanes 0 to 3 are one instruction over locks[0..3].owner; 4, 5 and 6 are single stores."""
    paper = Paper("gpu")
    paper.region("locks", 0x1000, 160, stride=40)
    owner = paper.symbol("locks[].owner", region="locks", offset=8, size=4)
    ring = paper.site(file="/src/net/ring.cu", line=88, kernel="void ns::sum<int, 4>(int*)", callers=["push (q.h:7)"])
    paper.row(0, "store", 0x1008, at=ring, symbol=owner, mask=0b1111, stride=40)
    paper.row(0, "store", 0x2000, at=paper.site(kernel="_Z4scanPf", pc=0x190), symbol=paper.symbol("stats.sent"))
    paper.row(0, "store", 0x3000, at=paper.site("log.cc:3", function="operator<<"), symbol=paper.symbol("stats.lost"))
    paper.row(0, "store", 0x4000, at=ring, symbol=paper.symbol("tally[2]"))
    return paper


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("ring.cu:88", [0, 1, 2, 3, 6]),
        ("net/ring.cu:88", [0, 1, 2, 3, 6]),
        ("./elsewhere/ring.cu:88", [0, 1, 2, 3, 6]),
        ("RING.CU", [0, 1, 2, 3, 6]),
        ("ring.cu:8[0-9]", [0, 1, 2, 3, 6]),
        ("_Z4scanPf+0x190", [4]),
        ("0x190", [4]),
        ("locks", [0, 1, 2, 3]),
        ("locks[].owner", [0, 1, 2, 3]),
        ("locks[*].owner", [0, 1, 2, 3]),
        ("locks[2]", [2]),
        ("locks[1].owner", [1]),
        ("tally[2]", [6]),
        ("stats", [4, 5]),
        ("stats.?ost", [5]),
        ("0x3010", [5]),
        ("kernel:sum", [0, 1, 2, 3, 6]),
        ("kernel:scan", [4]),
        ("kernel:sum<int, 4>, tally*", [6]),
        ("caller:push,locks[3]", [3]),
        ("caller:q.h:7,tally", [6]),
        ("caller:operator<<", [5]),
    ],
)
def test_what_matches(paper, where, expected):
    result = paper.under(f"nt-stores@{where}")
    assert [lane for lane, hints in enumerate(lanes(result, "hints")) if hints] == expected
    assert lanes(result, "addr") == [0x1008, 0x1030, 0x1058, 0x1080, 0x2000, 0x3000, 0x4000]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("ring.cu:89", "Did you mean 'ring.cu:88'"),
        ("ring.cu:8", "Did you mean 'ring.cu:88'"),
        ("ring.cu:88,stats.snet", "'stats.snet' matches nothing.*'stats.sent'"),
        ("caller:pish", "Did you mean 'caller:push'"),
        ("ring.cu:88,stats", "nothing matches them all"),
        ("locks[4]", "locks has 4 elements"),
        ("0x9000", "no access touches it"),
        ("[", "matches nothing"),
        (",", "matches nothing"),
    ],
)
def test_no_match_is_an_error(paper, where, message):
    with pytest.raises(TracekitError, match=message):
        paper.under(f"nt-stores@{where}")


def test_a_site_may_begin_like_a_kernel_term(cli, tmp_path):
    (tmp_path / "t.csv").write_text("op,addr,site\nload,0,kernel:LDG.E\nstore,64,kernel:STG.E\n")
    cli("ingest", "t.csv", "--no-analyze")
    explained = cli("explain", "--site", "kernel:LDG.E")
    assert (explained.status, "kernel:LDG.E" in explained.out, "STG" in explained.out) == (0, True, False)
