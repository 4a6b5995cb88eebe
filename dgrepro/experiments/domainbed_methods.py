"""The methods under DomainBed's protocol, with their defaults and search ranges."""

from dgrepro.experiments.search import Hyper, MethodCard, plus, uniform

EXTRACTOR = MethodCard("drm-extractor", "DRM stage 1", plus(unit_length=Hyper(True)))
DRM = MethodCard("drm", "DRM", plus(match_data=Hyper(1.0, uniform(0, 1))), passes=2, balanced=True)

CARDS = (
    MethodCard("erm", "ERM"),
    DRM,
)
