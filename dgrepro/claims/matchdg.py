"""What Jiles and Chakraborty's MatchDG report says of its results, and of the ICML paper's claims."""

from itertools import pairwise

from dgrepro.claims.grammar import (
    Claim,
    Column,
    Quorum,
    alike,
    beats,
    below,
    every,
    most,
    no_worse,
    scores,
)

_ICML = "ICML paper"
_SETS = ("turned-mnist", "turned-fashion")
_ALIGNERS = "dann mmd coral c-dann c-mmd c-coral randmatch"
_FRACTIONS = ("randmatch", "perfmatch-25", "perfmatch-50", "perfmatch-75", "perfmatch")


def _columns(table: int, datasets: str | tuple[str, ...], *settings: str) -> tuple[Column, ...]:
    names = [datasets] if isinstance(datasets, str) else datasets
    return tuple(Column("matchdg", str(table), name, setting) for name in names for setting in settings)


def _matches_better(method: str, baseline: str, table: int) -> Quorum:
    overlaps, rank = _columns(table, _SETS, "overlap", "top-10 overlap"), _columns(table, _SETS, "mean rank")
    return every(beats(method, baseline, overlaps), below(method, baseline, rank))


def _better_without_flips(dataset: str, experiment: str) -> Quorum:
    mirrored, plain = (Column("", "", dataset, name, experiment) for name in ("mirrored", "not mirrored"))
    return every(*(beats(method, method, [plain], against=mirrored) for method in ("erm", "matchdg")))


SLAB = _columns(1, "slab", "target")
MNIST, FASHION = (_columns(2, name, "15/30/45/60/75", "30/45/60", "30/45") for name in _SETS)
PACS_18, PACS_50 = (_columns(table, "pacs-split", "average") for table in (4, 5))
FAR_MNIST, FAR_FASHION = (_columns(7, name, "0/15/30/45/60", "0/15/30/45", "45/60/75/90") for name in _SETS)
LENET = _columns(8, "turned-mnist", "0", "15", "30", "45", "60", "75")
SLICED = _columns(9, "sliced-mnist", "0", "15", "30", "45", "60", "75")
FRACTIONS = _columns(10, _SETS, "15/30/45/60/75")
CONTROLLED = [
    Column("", "", f"turned-{name}", "15/30/45/60/75", f"extensions/why-matchdg-{name}")
    for name in ("mnist", "fashion")
]
_SECOND_LOSS = (
    "MatchDG also has a second classification loss that RandMatch lacks, so this gap does not show what "
    "learning the matches adds."
)
_ALSO_IN_ICML = (
    (("erm", "randmatch", "matchdg", "perfmatch"), LENET),
    (("randmatch", "matchdg"), SLICED),
    (_FRACTIONS, FRACTIONS),
)

CLAIMS = (
    Claim(
        "perfmatch-wins-on-slabs",
        "matchdg",
        "4.0.1",
        "On the slab dataset's target domain, PerfMatch beats ERM and all seven methods that align domains "
        "or classes.",
        beats("perfmatch", f"erm {_ALIGNERS}", SLAB),
    ),
    Claim(
        "aligning-is-not-enough",
        "matchdg",
        "4.0.1",
        "On the slab dataset's target domain, the seven methods that align domains or classes do poorly. We "
        "ask that each be over 10 points short of the 90% that the stable feature gives.",
        scores(_ALIGNERS, SLAB, under=80),
    ),
    Claim(
        "true-matches-help",
        "matchdg",
        "2",
        "Matching images of the same object helps: PerfMatch beats ERM and RandMatch in all six settings of "
        "Table 2.",
        beats("perfmatch", "erm randmatch", MNIST + FASHION),
    ),
    Claim(
        "learnt-matches-help",
        "matchdg",
        "2",
        "Learnt matches can stand in for true ones. We ask that MatchDG beat random matches when both have "
        "MatchDG's second classification loss, on Rotated MNIST and on Rotated Fashion-MNIST.",
        beats("matchdg", "randmatch-two-losses", CONTROLLED),
        remark="This control was run only on Table 2's first split, which has five source angles. Table 2 "
        "itself compares MatchDG with a RandMatch that lacks the second loss, and one of our "
        "questions repeats that comparison.",
    ),
    Claim(
        "matchdg-beats-baselines",
        "matchdg",
        "4.0.2",
        "MatchDG beats ERM, CSD and IRM in most of the six settings of Table 2.",
        most(*(beats("matchdg", "erm csd irm", [column]) for column in MNIST + FASHION)),
    ),
    Claim(
        "matchdg-beats-masf",
        "matchdg",
        "4.0.2",
        "MatchDG beats MASF in most of the six settings of Table 2.",
        most(*(beats("matchdg", "masf", [column]) for column in MNIST + FASHION)),
    ),
    Claim(
        "matchdg-beats-csd",
        "matchdg",
        "4.0.2",
        "On Rotated Fashion-MNIST, MatchDG beats CSD in each of Table 2's three splits.",
        beats("matchdg", "csd", FASHION),
    ),
    Claim(
        "phase-1-finds-matches",
        "matchdg",
        "4.0.3",
        "MatchDG's phase 1 finds the true matches better than ERM does, by overlap, top-10 overlap and mean "
        "rank, on Rotated MNIST and on Rotated Fashion-MNIST.",
        _matches_better("phase-1", "erm", 3),
    ),
    Claim(
        "true-start-finds-more",
        "matchdg",
        "4.0.3",
        "When it starts from the true matches, phase 1 does better still, by all three measures on both "
        "data sets.",
        _matches_better("phase-1-perfect", "phase-1", 3),
    ),
    Claim(
        "competitive-on-pacs",
        "matchdg",
        "4.0.4",
        "On the PACS average with ResNet-18, MDGHybrid is competitive: it is at most 2 points behind any "
        "earlier method.",
        no_worse("mdghybrid", "erm jigen g2dm csd ddaig sagnet ddec rsc", PACS_18),
    ),
    Claim(
        "third-on-pacs",
        "matchdg",
        "4.0.4",
        "On the PACS average with ResNet-18, MDGHybrid is third among the methods selected on the source "
        "domains, behind DDEC and RSC.",
        beats("mdghybrid", "erm jigen g2dm csd ddaig sagnet randmatch matchdg", PACS_18),
    ),
    Claim(
        "level-with-an-oracle",
        "matchdg",
        "4.0.4",
        "When it is selected on the target domain, MDGHybrid is at most 2 points behind RSC, the best "
        "earlier method on PACS.",
        no_worse("mdghybrid-test", "rsc", PACS_18),
    ),
    Claim(
        "hybrid-beats-erm",
        "matchdg",
        "4.0.5",
        "On the PACS average with ResNet-50, MDGHybrid beats ERM.",
        beats("mdghybrid", "erm", PACS_50),
    ),
    Claim(
        "hybrid-beats-earlier-methods",
        "matchdg",
        "4.0.5",
        "On the PACS average with ResNet-50, MDGHybrid beats IRM, CORAL and RSC.",
        beats("mdghybrid", "irm coral rsc", PACS_50),
    ),
    Claim(
        "hybrid-wins-on-xrays",
        "matchdg",
        "4.0.6",
        "On the chest X-rays of RSNA and CheXpert, MDGHybrid beats the other five methods.",
        beats("mdghybrid", "erm irm csd randmatch matchdg", _columns(6, "chest-xrays", "RSNA", "CheXpert")),
    ),
    Claim(
        "hybrid-loses-on-nih",
        "matchdg",
        "4.0.6",
        "On the chest X-rays of NIH, ERM and CSD beat MDGHybrid.",
        beats("erm csd", "mdghybrid", _columns(6, "chest-xrays", "NIH")),
    ),
    Claim(
        "far-angles-mnist",
        "matchdg",
        "4.1",
        "On Rotated MNIST, MatchDG beats ERM, CSD, IRM and RandMatch in each of Table 7's splits.",
        beats("matchdg", "erm csd irm randmatch", FAR_MNIST),
    ),
    Claim(
        "far-angles-fashion",
        "matchdg",
        "4.1",
        "On Rotated Fashion-MNIST, CSD comes first and MatchDG second in each of Table 7's splits, "
        "PerfMatch aside.",
        every(beats("csd", "matchdg", FAR_FASHION), beats("matchdg", "erm irm randmatch", FAR_FASHION)),
    ),
    Claim(
        "lenet-beats-erm",
        "matchdg",
        "4.1.1",
        "On Rotated MNIST with LeNet, RandMatch and MatchDG beat ERM at every held-out angle.",
        beats("randmatch matchdg", "erm", LENET),
    ),
    Claim(
        "lenet-beats-earlier-methods",
        "matchdg",
        "4.1.1",
        "On Rotated MNIST with LeNet, RandMatch and MatchDG beat six earlier methods at every held-out "
        "angle.",
        beats("randmatch matchdg", "ccsa d-mtae labelgrad dan crossgrad diva", LENET),
    ),
    Claim(
        "chars74k",
        "matchdg",
        "4.1.2",
        "On Chars74K, MatchDG beats ERM, CSD and RandMatch. Jiles and Chakraborty predict this, and did not "
        "test it.",
        beats("matchdg", "erm csd randmatch", [Column("matchdg", "", "chars74k", "average")]),
        searched="extensions/chars74k-search",
        remark="No settings are published for this experiment, so both the settings and the search are ours.",
    ),
    Claim(
        "report-matches-icml",
        "matchdg",
        "4",
        "Most of Jiles and Chakraborty's results are within 2 points of the ICML paper's. We compare Tables "
        "8 to 10.",
        most(
            *(
                alike(m, m, [c], elsewhere=_ICML)
                for methods, where in _ALSO_IN_ICML
                for m in methods
                for c in where
            )
        ),
    ),
    Claim(
        "leaderboards",
        "matchdg",
        "4.0.2, 4.0.4",
        "MatchDG ranks first on Rotated Fashion-MNIST, and high on PACS, on Papers with Code.",
        "The claim is about a website's ranking in 2021, which no run can test.",
    ),
    Claim(
        "one-direction-helps",
        "matchdg",
        "5",
        "Results improve once every digit is rotated in the same direction. What varies in the authors' "
        "code is a horizontal flip of the augmented copies, so we train ERM and MatchDG with and without "
        "that flip.",
        _better_without_flips("turned-mnist", "extensions/mirror-mnist"),
        remark="That Jiles and Chakraborty mean the flip is our inference.",
    ),
    Claim(
        "one-direction-helps-on-fashion",
        "matchdg",
        "",
        "On Rotated Fashion-MNIST, which the authors' commands do train with horizontal flips, ERM and "
        "MatchDG gain from taking the flip away.",
        _better_without_flips("turned-fashion", "extensions/mirror"),
    ),
    Claim(
        "matchdg-beats-randmatch",
        "matchdg",
        "",
        "As Table 2 runs them, MatchDG beats RandMatch on the mean over its three splits, on both data sets.",
        beats("matchdg", "randmatch", [MNIST, FASHION]),
        remark=_SECOND_LOSS,
    ),
    Claim(
        "matchdg-beats-csd-on-mnist",
        "matchdg",
        "",
        "On Rotated MNIST too, MatchDG beats CSD in each of Table 2's three splits.",
        beats("matchdg", "csd", MNIST),
    ),
    Claim(
        "lenet-learnt-beats-random",
        "matchdg",
        "",
        "On Rotated MNIST with LeNet, MatchDG beats RandMatch on the mean over angles.",
        beats("matchdg", "randmatch", [LENET]),
        remark="The published settings draw each match from the 100 nearest candidates, which is about a "
        "whole class, so MatchDG's matches are nearly random here.",
    ),
    Claim(
        "sliced-matchdg-beats-erm",
        "matchdg",
        "",
        "Where no digit appears at two angles (Table 9), MatchDG beats ERM on the mean over angles.",
        beats("matchdg", "erm", [SLICED]),
    ),
    Claim(
        "sliced-learnt-beats-random",
        "matchdg",
        "",
        "Where no digit appears at two angles (Table 9), MatchDG beats RandMatch on the mean over angles.",
        beats("matchdg", "randmatch", [SLICED]),
        remark=_SECOND_LOSS,
    ),
    Claim(
        "more-true-matches",
        "matchdg",
        "",
        "Accuracy rises with each further quarter of the matches that is true, on both data sets (Table 10).",
        every(*(beats(more, fewer, FRACTIONS) for fewer, more in pairwise(_FRACTIONS))),
    ),
    Claim(
        "phase-2-keeps-matches",
        "matchdg",
        "",
        "MatchDG's classifier finds the true matches better than RandMatch's, and worse than PerfMatch's "
        "(Table 11).",
        every(_matches_better("matchdg", "randmatch", 11), _matches_better("perfmatch", "matchdg", 11)),
    ),
)
