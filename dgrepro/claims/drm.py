"""What the DRM paper says of its results. Numbers here are the paper's, or margins that the words state."""

from dgrepro.analysis.cells import Cell, first_stage
from dgrepro.analysis.stats import MARGIN
from dgrepro.claims.grammar import (
    Claim,
    Column,
    Reader,
    alike,
    beats,
    below,
    between,
    either,
    every,
    no_worse,
    scores,
)
from dgrepro.selection import VALIDATION

_TABLES = (
    *("colored-mnist", "3dshapes", "dsprites", "celeba-hb", "celeba-ns", "rotated-mnist"),
    *("vlcs", "pacs", "office-home", "terra-incognita", "domainnet"),
)
_RIVALS = "irm groupdro mixup mldg coral mmd dann cdann mtl sagnet arm vrex rsc"
BASELINES = f"erm {_RIVALS}"
_LATER = "fish fishr and-mask sand-mask selfreg causirl-coral causirl-mmd mdsdi"


def _columns(setting: str, *datasets: str) -> tuple[Column, ...]:
    return tuple(Column("drm", str(3 + _TABLES.index(name)), name, setting) for name in datasets)


def _spurious_read(cell: Cell) -> dict[int, float]:
    stages = filter(None, (first_stage(cell, choice) for choice in cell.chosen.values()))
    return {r.spec.seed: 100 * r.probes["representation"]["read"]["spurious"] for r in stages}


def _changed(cell: Cell) -> dict[int, float]:
    return {
        seed: 100 * choice.record.probes["colour-swap"]["changed"] for seed, choice in cell.chosen.items()
    }


REVERSED, COLORED = _columns("-90%", "colored-mnist"), _columns("average", "colored-mnist")
OTHERS_REVERSED, OTHERS = _columns("-90%", *_TABLES[1:5]), _columns("average", *_TABLES[1:5])
DIVERSE = _columns("average", *_TABLES[5:])
EXPLAINED = [Column("", "", "colored-mnist", "-90%", "explanations/colored-mnist")]
OBJECTIVES = [Column("", "", "colored-mnist", "-90%", "extensions/objectives")]
FULL_NETWORK, SEARCH = "extensions/full-network", "extensions/search-colored-mnist"
DSPRITES_SEARCH = "extensions/search-dsprites"
ABLATION = [Column("", "", "colored-mnist", "-90%", "extensions/why-drm-colored-mnist")]
FINE_TUNED = [Column("", "", name, "-90%", f"extensions/{name}") for name in ("celeba-hb", "celeba-ns")]
SPURIOUS_READ = Reader("probe accuracy for the spurious factor", _spurious_read)

CLAIMS = (
    Claim(
        "baselines-collapse",
        "drm",
        "5.1",
        "On Colored MNIST with the -90% domain held out, all 14 baselines do worse than chance.",
        scores(BASELINES, REVERSED, under=50),
    ),
    Claim(
        "drm-beats-erm",
        "drm",
        "5.1",
        "On Colored MNIST with the -90% domain held out, DRM beats ERM.",
        beats("drm", "erm", REVERSED),
        searched=SEARCH,
        control=FULL_NETWORK,
    ),
    Claim(
        "drm-beats-baselines",
        "drm",
        "5.1",
        "On Colored MNIST with the -90% domain held out, DRM beats all 14 baselines.",
        beats("drm", BASELINES, REVERSED),
    ),
    Claim(
        "drm-accuracy",
        "drm",
        "1, 5.1",
        "On Colored MNIST with the -90% domain held out, DRM reaches 69.7%. We allow 2 points less.",
        scores("drm", REVERSED, over=69.7 - MARGIN),
        searched=SEARCH,
        control=FULL_NETWORK,
        sized=True,
        circular=True,
    ),
    Claim(
        "drm-average-accuracy",
        "drm",
        "1",
        "Averaged over the three domains of Colored MNIST, DRM reaches 71.2%. We allow 2 points less.",
        scores("drm", COLORED, over=71.2 - MARGIN),
        sized=True,
        circular=True,
    ),
    Claim(
        "drm-lead",
        "drm",
        "1, 5.1",
        "On Colored MNIST, DRM leads every baseline by almost 60 points on the -90% domain and by 15 on "
        "average, and leads ERM by 20 on average. We allow 2 points less for each.",
        every(
            beats("drm", BASELINES, REVERSED, by=60 - MARGIN),
            beats("drm", _RIVALS, COLORED, by=15 - MARGIN),
            beats("drm", "erm", COLORED, by=20 - MARGIN),
        ),
        sized=True,
    ),
    Claim(
        "drm-keeps-easy-domains",
        "drm",
        "5.1",
        "DRM does no harm on the +90% and +80% domains of Colored MNIST: it is at most 2 points behind ERM.",
        no_worse("drm", "erm", [*_columns("+90%", "colored-mnist"), *_columns("+80%", "colored-mnist")]),
    ),
    Claim(
        "baselines-collapse-elsewhere",
        "drm",
        "5.1",
        "On the -90% domains of 3DShapes, dSprites, CelebA-HB and CelebA-NS, all 14 baselines do worse than "
        "chance.",
        scores(BASELINES, OTHERS_REVERSED, under=50),
    ),
    Claim(
        "drm-beats-erm-on-dsprites",
        "drm",
        "5.1",
        "On dSprites with the -90% domain held out, DRM beats ERM.",
        beats("drm", "erm", _columns("-90%", "dsprites")),
        searched=DSPRITES_SEARCH,
    ),
    Claim(
        "drm-beats-baselines-elsewhere",
        "drm",
        "5.1",
        "On the -90% domains of 3DShapes, dSprites, CelebA-HB and CelebA-NS, DRM beats all 14 baselines.",
        beats("drm", BASELINES, OTHERS_REVERSED),
    ),
    Claim(
        "drm-lead-elsewhere",
        "drm",
        "5.1",
        "Averaged over 3DShapes, dSprites, CelebA-HB and CelebA-NS, DRM leads every baseline by about 50 "
        "points on the -90% domain (we ask for 45), and leads ERM by over 15 on the mean of all domains.",
        every(beats("drm", BASELINES, [OTHERS_REVERSED], by=45), beats("drm", "erm", [OTHERS], by=15)),
        sized=True,
    ),
    Claim(
        "drm-lead-on-celeba",
        "drm",
        "1",
        "On CelebA-HB or CelebA-NS, DRM's average leads every baseline's by 11 points. We allow 2 points "
        "less.",
        either(*(beats("drm", BASELINES, [column], by=11 - MARGIN) for column in OTHERS[2:])),
        sized=True,
    ),
    Claim(
        "drm-does-no-harm",
        "drm",
        "5.2",
        "DRM does no harm under diversity shift: on each of the six data sets, it is at most 2 points "
        "behind ERM.",
        no_worse("drm", "erm", DIVERSE),
    ),
    Claim(
        "drm-near-the-best",
        "drm",
        "1, 5.2",
        "DRM is comparable to the state of the art under diversity shift. Averaged over the five data sets "
        "of photographs and drawings, it is at most 2 points behind any method that Table 2 gives for all "
        "five.",
        no_worse("drm", f"{BASELINES} {_LATER} swad", [DIVERSE[1:]]),
    ),
    Claim(
        "baselines-alike",
        "drm",
        "5.2",
        "Averaged over the six data sets with diversity shift, the other 13 baselines are within 2 points "
        "of ERM.",
        alike(_RIVALS, "erm", [DIVERSE]),
    ),
    Claim(
        "baselines-gain-nothing",
        "drm",
        "1",
        "Averaged over DomainBed's seven data sets, none of the other 13 baselines is more than 2 points "
        "ahead of ERM.",
        between(_RIVALS, "erm", [COLORED + DIVERSE], high=MARGIN),
    ),
    Claim(
        "drm-tops-domainbed",
        "drm",
        "5.2, 7",
        "DRM has the best average over DomainBed's seven data sets.",
        beats("drm", f"{BASELINES} {_LATER}", [COLORED + DIVERSE]),
    ),
    Claim(
        "stage-1-finds-the-factor",
        "drm",
        "5.3",
        "On CelebA-HB and CelebA-NS, the features of DRM's first stage group images by the spurious factor. "
        "In place of the paper's t-SNE plot, we ask that a linear probe predict the factor with over 90% "
        "accuracy.",
        scores("drm", FINE_TUNED, over=90, probe=SPURIOUS_READ),
    ),
    Claim(
        "attention",
        "drm",
        "5.3",
        "On CelebA, ERM looks at the hat or the necktie, and DRM at the beard or the smile.",
        "The claim rests on a few pictures, and CelebA's labels do not say where in a picture these things "
        "are. The CelebA chapter shows mean attribution maps for our small copy of the data. This draws the "
        "paper's own maps: dgrepro run explanations/celeba-hb explanations/celeba-ns --scale paper",
    ),
    Claim(
        "stage-1-is-stable",
        "drm",
        "4.1",
        "DRM's first stage is easier to optimise, and more stable, than an adversarial discriminator.",
        "The paper does not measure this, and neither do we.",
    ),
    Claim(
        "drm-beats-other-matching",
        "drm",
        "6",
        "DRM does better than earlier methods that match examples. The paper names two and runs neither, so "
        "we compare it with one of them, MatchDG, on Colored MNIST -90%.",
        beats(
            "drm", "matchdg", [Column("", "", "colored-mnist", "-90%", "extensions/crossover-colored-mnist")]
        ),
    ),
    Claim(
        "gain-without-colored-mnist",
        "drm",
        "",
        "Without Colored MNIST, DRM still beats ERM on the DomainBed average.",
        beats("drm", "erm", [DIVERSE]),
    ),
    Claim(
        "fifteen-on-each-set",
        "drm",
        "",
        "DRM's average leads every baseline's by over 15 points on each of 3DShapes, dSprites, CelebA-HB "
        "and CelebA-NS.",
        beats("drm", BASELINES, OTHERS, by=15),
        sized=True,
    ),
    Claim(
        "gain-under-plain-validation",
        "drm",
        "",
        "Selected by training-domain validation, as the baselines are, DRM still beats ERM on Colored "
        "MNIST -90%.",
        beats("drm", "erm", REVERSED, selection=VALIDATION),
        searched=SEARCH,
        control=FULL_NETWORK,
        remark="A lead over ERM need not mean that DRM has learnt the digit, so the next question compares "
        "it with chance. The paper says that it balances DRM's validation data.",
    ),
    Claim(
        "above-chance-under-plain-validation",
        "drm",
        "",
        "Selected by training-domain validation, DRM does better than chance on Colored MNIST -90%.",
        scores("drm", REVERSED, over=50, selection=VALIDATION),
        searched=SEARCH,
        control=FULL_NETWORK,
    ),
    Claim(
        "gain-when-both-are-balanced",
        "drm",
        "",
        "When ERM is selected by DRM's balanced validation too, DRM still beats it on Colored MNIST -90%.",
        beats("drm", "validation-only", ABLATION),
    ),
    Claim(
        "gain-under-plain-validation-on-dsprites",
        "drm",
        "",
        "Selected by training-domain validation, DRM still beats ERM on dSprites -90%.",
        beats("drm", "erm", _columns("-90%", "dsprites"), selection=VALIDATION),
        searched=DSPRITES_SEARCH,
    ),
    Claim(
        "balancing-helps-other-objectives",
        "drm",
        "",
        "On Colored MNIST -90%, IRM, VREx, CORAL and GroupDRO each gain from DRM's balanced batches and "
        "balanced validation.",
        every(*(beats(f"drm+{name}", name, OBJECTIVES) for name in ("irm", "vrex", "coral", "groupdro"))),
    ),
    Claim(
        "stage-1-finds-the-colour",
        "drm",
        "",
        "On Colored MNIST, a linear probe predicts the colour from the features of DRM's first stage with "
        "over 90% accuracy.",
        scores("drm", EXPLAINED, over=90, probe=SPURIOUS_READ),
    ),
    Claim(
        "drm-heeds-colour-less",
        "drm",
        "",
        "On Colored MNIST, swapping the colour changes fewer of DRM's predictions than of ERM's.",
        below("drm", "erm", EXPLAINED, probe=Reader("predictions changed", _changed)),
    ),
)
