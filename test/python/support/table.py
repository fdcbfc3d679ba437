"""The one table of rules and options. A new rule needs a reference and its rows here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch

import fusestep.optim
from support import references

# A default format that is the weight's own type.
LIKE_WEIGHT = "weight"


@dataclass(frozen=True)
class Row:
    """A class of `fusestep.optim` with one choice of keywords."""

    class_name: str
    reference: Callable
    settings: dict  # Keywords that change the mathematics; the reference takes them too.
    storage: dict = field(default_factory=dict)  # Keywords for the class alone.
    fixed_format: str | None = None  # Implied by the class's name or by `storage`.
    label: str = ""

    def __str__(self):
        return f"{self.class_name}-{self.label}" if self.label else self.class_name

    @property
    def torch_class(self):
        return getattr(torch.optim, self.class_name, None)

    @property
    def is_elementwise(self):
        return self.reference not in (references.lamb, *references.FACTORED)

    @property
    def is_factored(self):
        """Whether a matrix has no moment for each element, and so none for a format to narrow."""
        return self.reference in references.FACTORED

    @property
    def is_automagic(self):
        """Whether it has state for a group, releases gradients and rounds weights at random."""
        return self.reference in references.POOLING

    def setting(self, **settings):
        return replace(self, settings=self.settings | settings, label="+".join(settings))

    def using(self, **storage):
        return replace(self, storage=self.storage | storage)

    def fixing(self, fmt, **storage):
        return replace(self.using(**storage), fixed_format=fmt, label="+".join(storage))

    def named(self, class_name, fmt):
        return replace(self, class_name=class_name, fixed_format=fmt, label="")

    def build(self, params, **keywords):
        cls = getattr(fusestep.optim, self.class_name)
        return cls(params, **(self.settings | self.storage | keywords))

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

# One row for each rule, for the tests of behaviour that rules share.
ELEMENTWISE = [ADAM.setting(amsgrad=True), ADAMW, CPU_ADAM, SGD, SCHEDULED_ADEMAMIX]
REDUCING = [LAMB, ADAFACTOR, AUTOMAGIC3, AUTOMAGIC4]
RULES = [*ELEMENTWISE, *REDUCING]

# Automagic adapts its own rate, keeps its settings on loading, and releases gradients.
LIKE_TORCH = [row for row in RULES if not row.is_automagic]

# Those whose state is a moment for each element, in any format.
WITH_MOMENTS = [row for row in RULES if not row.is_factored]

# The elementwise rules' classes and options. Each other rule has a file of tests to itself.
ROWS = [
    *ELEMENTWISE,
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
