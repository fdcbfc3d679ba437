"""The one table of rules and options. A new rule needs a reference and its rows here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch

import fusestep.optim
from support import galore, muon, originals, references
from support.originals import Original

# A default format that is the weight's own type.
LIKE_WEIGHT = "weight"


@dataclass(frozen=True)
class Row:
    """A class of `fusestep.optim` with one choice of keywords."""

    class_name: str
    reference: Callable | Original
    settings: dict  # Keywords that change the mathematics; the reference takes them too.
    storage: dict = field(default_factory=dict)  # Keywords for the class alone.
    fixed_format: str | None = None  # Implied by the class's name or by `storage`.
    label: str = ""
    subclass: type | None = None  # Built in place of the class.

    def __str__(self):
        return f"{self.class_name}-{self.label}" if self.label else self.class_name

    @property
    def torch_class(self):
        return getattr(torch.optim, self.class_name, None)

    @property
    def has_original(self):
        return isinstance(self.reference, Original)

    @property
    def is_matrix_rule(self):
        """If so, the reference checks a step that has been taken, with bounds of its own."""
        return self.reference in (muon.check, galore.check)

    @property
    def is_sampled(self):
        """Whether only some of its cases run without --exhaustive."""
        return self.has_original or self.is_matrix_rule or self.reference is references.lomo

    @property
    def spans_groups(self):
        """Whether a weight's update depends on the other groups' gradients."""
        return self.has_original and self.reference.spans_groups

    @property
    def is_elementwise(self):
        if self.has_original:
            sums = self.class_name in ("Lars", "CautiousAdamW", "Prodigy", "CAME")
            return not (sums or self.settings.get("caution"))
        return not (self.is_matrix_rule or self.is_factored or self.reference is references.lamb)

    @property
    def is_factored(self):
        """Whether a matrix has no second moment for each element."""
        return self.reference in references.FACTORED or self.class_name == "CAME"

    @property
    def is_automagic(self):
        """Whether it has state for a group, releases gradients and rounds weights at random."""
        return self.reference in references.POOLING

    def setting(self, **settings):
        return replace(self, settings=self.settings | settings, label="+".join(settings))

    def without_decay(self):
        decays = self.settings.keys() & {"weight_decay", "wd", "lambd"}
        return self.setting(**dict.fromkeys(decays, 0))

    def using(self, **storage):
        return replace(self, storage=self.storage | storage)

    def fixing(self, fmt, **storage):
        return replace(self.using(**storage), fixed_format=fmt, label="+".join(storage))

    def named(self, class_name, fmt):
        return replace(self, class_name=class_name, fixed_format=fmt, label="")

    def build(self, params, **keywords):
        cls = self.subclass or getattr(fusestep.optim, self.class_name)
        optimizer = cls(params, **(self.settings | self.storage | keywords))
        if hasattr(optimizer, "train"):
            optimizer.train()
        return optimizer

    def default_format(self, weight_format):
        if self.fixed_format is not None:
            return weight_format if self.fixed_format == LIKE_WEIGHT else self.fixed_format
        return "bf16" if self.torch_class and weight_format == "bf16" else "f32"


# Every term is large enough to show in a few steps. The long digits matter: a round factor such as
# 0.9 times a 16-bit value often lands exactly on a rounding tie.
_BASE = {"lr": 0.0123457, "weight_decay": 0.271828}
_ADAM = _BASE | {"betas": (0.812347, 0.931579), "eps": 1e-3}

ADAM = Row("Adam", references.adam, _ADAM)
ADAMW = Row("AdamW", references.adamw, _ADAM)
CPU_ADAM = Row("CPUAdam", references.cpu_adam, _ADAM)
PLAIN_SGD = Row("SGD", references.sgd, _BASE)
SGD = PLAIN_SGD.setting(momentum=0.812347)
ADEMAMIX = Row(
    "AdEMAMix",
    references.ademamix,
    _ADAM | {"betas": (0.812347, 0.931579, 0.973113), "alpha": 3.14159},
)
SCHEDULED_ADEMAMIX = ADEMAMIX.setting(t_alpha=4, t_beta3=5)

LAMB = Row("Lamb", references.lamb, _ADAM | {"max_grad_norm": 3.14159})
ADAFACTOR = Row(
    "Adafactor", references.adafactor, _BASE | {"beta2_decay": -0.712347, "eps": (1e-7, 1e-3)}
)
# The shortest window, so that the votes begin within the few steps that most tests take.
_AUTOMAGIC = _BASE | {"beta2": 0.931579, "clip_threshold": 1.41421, "polarity_history": 2}
AUTOMAGIC3 = Row("Automagic3", references.automagic3, _AUTOMAGIC, {"fused": False})
AUTOMAGIC4 = Row("Automagic4", references.automagic4, _AUTOMAGIC, {"fused": False})

LOMO = Row("LoMo", references.lomo, _BASE, {"in_backward": False})
# Two iterations are taken as a pair, and the third by itself.
_MUON = {"lr": _BASE["lr"], "momentum": 0.812347, "ns_steps": 3, "ns_dtype": "float32"}
MUON = Row("Muon", muon.check, _MUON | _BASE, subclass=muon.AnyShape)
MOONLIGHT = Row(
    "MuonWithAdamW",
    muon.check,
    _MUON | {"wd": _BASE["weight_decay"], "adamw_betas": _ADAM["betas"], "adamw_eps": 1e-3},
    subclass=muon.Moonlight,
)
GALORE = Row(
    "GaLoreAdamW", galore.check, _ADAM | {"rank": 2, "update_proj_gap": 2, "scale": 0.314159}
)


def _like_torch(name, settings):
    return Row(name, Original("torch.optim", name), settings)


def _like_timm(name, settings):
    return Row(name, Original("timm.optim", name), settings)


# These have no reference but their originals.
_THREE_BETAS = {"betas": (0.812347, 0.731579, 0.931579)}
ADAGRAD = _like_torch(
    "Adagrad", _BASE | {"lr_decay": 0.123457, "initial_accumulator_value": 0.314159, "eps": 1e-3}
)
ADADELTA = _like_torch("Adadelta", _BASE | {"lr": 0.123457, "rho": 0.812347, "eps": 1e-3})
ADAMAX = _like_torch("Adamax", _ADAM)
ASGD = _like_torch("ASGD", _BASE | {"lambd": 1.41421, "alpha": 0.712347, "t0": 0.314159})
NADAM = _like_torch("NAdam", _ADAM | {"momentum_decay": 3.14159})
# Rectification begins at the sixth step.
RADAM = _like_torch("RAdam", _ADAM)
RMSPROP = _like_torch("RMSprop", _BASE | {"alpha": 0.931579, "eps": 1e-3})
RPROP = _like_torch("Rprop", {"lr": 0.0123457, "step_sizes": (0.00271828, 0.0161803)})
LION = _like_timm("Lion", _BASE | {"betas": _ADAM["betas"]})
LARS = _like_timm("Lars", _BASE | {"momentum": 0.812347, "trust_coeff": 3.14159, "eps": 0.123457})
ADAN = _like_timm("Adan", _ADAM | _THREE_BETAS)
CAUTIOUS = Row("CautiousAdamW", originals.Cautious("timm.optim", "AdamWLegacy"), _ADAM)
ADOPT = Row("ADOPT", originals.Adopt("adopt", "ADOPT"), _ADAM)
SCHEDULE_FREE = Row(
    "AdamWScheduleFree",
    originals.ScheduleFree("schedulefree", "AdamWScheduleFree"),
    _ADAM | {"warmup_steps": 3, "r": 0.314159, "weight_lr_power": 1.41421},
)
PRODIGY = Row(
    "Prodigy",
    originals.Prodigy("prodigyopt", "Prodigy"),
    _ADAM | {"lr": 0.812347, "d0": 0.0123457, "d_coef": 3.14159},
)
CAME = Row(
    "CAME",
    originals.Came("came_pytorch", "CAME"),
    _BASE | _THREE_BETAS | {"eps": (1e-7, 1e-3), "clip_threshold": 1.41421},
)
CATALOGUE = [
    *(ADAGRAD, ADADELTA, ADAMAX, ASGD, NADAM, RADAM, RMSPROP, RPROP),
    *(LION, LARS, ADAN, CAUTIOUS, ADOPT, SCHEDULE_FREE, PRODIGY, CAME),
]

# Between them these flip each of the catalogue's options.
_CORRECTED = {"corrected_weight_decay": True, "caution": True, "maximize": True}
CATALOGUE_OPTIONS = [
    *(row.setting(maximize=True) for row in (ADAGRAD, ADADELTA, ADAMAX)),
    ASGD.setting(maximize=True, t0=3),
    *(row.setting(maximize=True, decoupled_weight_decay=True) for row in (NADAM, RADAM)),
    RMSPROP.setting(maximize=True, momentum=0.812347, centered=True),
    RPROP.setting(maximize=True, etas=(0.712347, 1.12347)),
    LION.setting(**_CORRECTED),
    LARS.setting(nesterov=True, trust_clip=True, trust_coeff=0.0314159),
    LARS.setting(weight_decay=0, dampening=0.314159),
    LARS.setting(weight_decay=0, momentum=0, always_adapt=True),
    ADAN.setting(no_prox=True, caution=True),
    CAUTIOUS.setting(**_CORRECTED, amsgrad=True, clipping_threshold=0.712347),
    CAUTIOUS.setting(caution=False),
    ADOPT.setting(maximize=True, decouple=True, clip_lambda=0.712347),
    ADOPT.setting(clip_lambda=None),
    PRODIGY.setting(decouple=False, use_bias_correction=True, beta3=0.712347),
    PRODIGY.setting(betas=(0.0, 0.931579), safeguard_warmup=True, growth_rate=1.12347),
]


def all_but(*unwanted, among=None):
    return [row for row in among or EVERY_RULE if row not in unwanted]


# One row for each rule, for the tests of behaviour that rules share.
ELEMENTWISE = [ADAM.setting(amsgrad=True), ADAMW, CPU_ADAM, SGD, SCHEDULED_ADEMAMIX]
REDUCING = [LAMB, ADAFACTOR, AUTOMAGIC3, AUTOMAGIC4]
RULES = [*ELEMENTWISE, *REDUCING]
MATRIX_RULES = [MUON, MOONLIGHT, GALORE]
EVERY_RULE = [*RULES, *CATALOGUE, LOMO, *MATRIX_RULES]
EVERY_ELEMENTWISE = [row for row in EVERY_RULE if row.is_elementwise]

# Automagic adapts its own rate, keeps its settings on loading, and releases gradients.
LIKE_TORCH = [row for row in EVERY_RULE if not row.is_automagic]

# Those whose groups have nothing to do with one another.
GROUPWISE = [row for row in EVERY_RULE if not row.spans_groups]

# Those whose state is a moment for each element, in any format.
WITH_MOMENTS = [row for row in all_but(ASGD, LOMO) if not row.is_factored]

# Classes and options. Each rule that is not among them has a file of tests to itself.
ROWS = [
    *ELEMENTWISE,
    *CATALOGUE,
    *CATALOGUE_OPTIONS,
    ADAM,
    ADAM.setting(maximize=True),
    ADAM.setting(decoupled_weight_decay=True),
    ADAM.setting(amsgrad=True, maximize=True, decoupled_weight_decay=True),
    ADAMW.setting(amsgrad=True),
    ADAMW.setting(maximize=True),
    CPU_ADAM.setting(amsgrad=True),
    CPU_ADAM.setting(adamw_mode=False),
    CPU_ADAM.setting(bias_correction=False),
    CPU_ADAM.fixing(LIKE_WEIGHT, fp32_optimizer_states=False),
    PLAIN_SGD,
    PLAIN_SGD.setting(maximize=True),
    SGD.setting(dampening=0.314159),
    SGD.setting(nesterov=True),
    SGD.setting(nesterov=True, maximize=True),
    ADEMAMIX,
    ADEMAMIX.setting(t_alpha=4),
    ADEMAMIX.setting(t_beta3=5),
    ADAM.setting(weight_decay=0).fixing("dynamic8", optim_bits=8),
    ADAMW.fixing("dynamic8", optim_bits=8),
    ADEMAMIX.fixing("dynamic8", optim_bits=8),
    # bitsandbytes' Adam decays in the decoupled way, like its AdamW.
    ADAMW.named("Adam8bit", "dynamic8"),
    ADAMW.named("Adam32bit", "f32"),
    ADAMW.named("AdamW8bit", "dynamic8"),
    ADAMW.named("AdamW32bit", "f32"),
    SCHEDULED_ADEMAMIX.named("AdEMAMix8bit", "dynamic8"),
    SCHEDULED_ADEMAMIX.named("AdEMAMix32bit", "f32"),
    *(
        row.named(f"Paged{family}{suffix}", fmt)
        for family, row in [("Adam", ADAMW), ("AdamW", ADAMW), ("AdEMAMix", SCHEDULED_ADEMAMIX)]
        for suffix, fmt in [("", "f32"), ("8bit", "dynamic8"), ("32bit", "f32")]
    ),
    ADAMW.named("PagedAdam", None).fixing("dynamic8", optim_bits=8),
    ADAMW.named("PagedAdamW", None).fixing("dynamic8", optim_bits=8),
    ADEMAMIX.named("PagedAdEMAMix", None).fixing("dynamic8", optim_bits=8),
]

# One row for each class among them.
CLASSES = list({row.class_name: row for row in reversed(ROWS)}.values())
