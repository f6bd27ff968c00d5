"""The benchmark's models, in sets."""

from dataclasses import replace

from bench import simulated, structured
from bench.case import Case

_INDEPENDENT = "Bambi cannot correlate group effects, so it fits them as independent"
# qvrc's name for a family: Bambi's, and R's.
_FAMILIES = {
    "gaussian": ("gaussian", "gaussian()"),
    "bernoulli": ("bernoulli", "binomial()"),
    "binomial": ("binomial", "binomial()"),
    "poisson": ("poisson", "poisson()"),
    "negative_binomial": ("negativebinomial", "neg_binomial_2()"),
    "student_t": ("t", "student()"),
    "cumulative": ("cumulative", "cumulative()"),
}


def _alike(name: str, spec: str, family: str = "gaussian", r: str = "arm", **rest: object) -> Case:
    """A model that every tool writes with the same formula, unless `rest` says otherwise."""
    in_bambi, in_r = _FAMILIES[family]
    stan = f"{r}({spec}, {in_r})"
    return replace(Case(name, spec, None, ("--family", family), (in_bambi, spec), stan), **rest)


_MILLION = "y ~ x1 + x2 + x3 + (1 | g)"
_Q4, *_UNMATCHED = structured.CASES
_Q4 = replace(
    _Q4,
    stan="""brm(bf(y1 ~ x + (1 | p | gr(species, cov = A)), sigma ~ (1 | p | gr(species, cov = A)))
        + bf(y2 ~ x + (1 | p | gr(species, cov = A)), sigma ~ (1 | p | gr(species, cov = A)))
        + set_rescor(TRUE), data2 = list(A = tree_correlation()))""",
)
_MAIN = (
    _alike("kidiq", "kid_score ~ mom_hs + mom_iq"),
    _alike("sleepstudy", "Reaction ~ Days + (Days | Subject)", note=_INDEPENDENT),
    _alike("radon", "log_radon ~ floor + log_uranium + (1 | county)"),
    _alike(
        "cbpp",
        "cbind(incidence, size - incidence) ~ period + (1 | herd)",
        "binomial",
        bambi=("binomial", "p(incidence, size) ~ period + (1 | herd)"),
    ),
    _alike("VerbAgg", "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", "bernoulli"),
    _alike("InstEval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)"),
    Case(
        "Salamanders",
        "bf(count ~ mined + spp + (1 | site), zi ~ mined)",
        options=("--family", "poisson"),
        bambi=("zero_inflated_poisson", "count ~ mined + spp + (1 | site)", "psi ~ mined"),
        stan="brm(bf(count ~ mined + spp + (1 | site), zi ~ mined), zero_inflated_poisson())",
    ),
    _alike("wine", "rating ~ temp + contact + (1 | judge)", "cumulative", "brm"),
    Case(
        "housing",
        "Sat | weights(Freq) ~ Infl + Cont",
        options=("--family", "categorical"),
        bambi=("categorical", "Sat ~ Infl + Cont"),
        stan="brm(Sat | weights(Freq) ~ Infl + Cont, categorical())",
        note="Bambi reads each row as often as its weight",
    ),
    Case(
        "kidiq-scale",
        "bf(kid_score ~ mom_iq, sigma ~ mom_iq + mom_hs)",
        bambi=("gaussian", "kid_score ~ mom_iq", "sigma ~ mom_iq + mom_hs"),
        stan="brm(bf(kid_score ~ mom_iq, sigma ~ mom_iq + mom_hs), unit = 10)",
    ),
    Case(
        "moura2021",
        "bf(yi ~ 1 + meta_V(vi) + (1 | study) + (1 | species) + phylo(1 | species))",
        options=("--tree", "tree.nwk"),
        stan="""table$tip <- table$species
            brm(yi | se(sqrt(vi), sigma = TRUE) ~ 1 + (1 | study) + (1 | species)
                + (1 | gr(tip, cov = A)), data2 = list(A = tree_correlation()))""",
    ),
    _Q4,
    _alike(
        "crossed-slopes",
        "y ~ prime * load + (prime * load | subject) + (prime * load | item)",
        simulate=simulated.crossed_slopes,
        note=_INDEPENDENT,
    ),
    _alike("million-gaussian", _MILLION, simulate=simulated.million_gaussian),
    _alike("million-bernoulli", _MILLION, "bernoulli", simulate=simulated.million_bernoulli),
)

_FURTHER = (
    _alike("cake", "angle ~ recipe * temp + (1 | recipe:replicate)"),
    _alike(
        "grouseticks", "TICKS ~ factor(YEAR) + cHEIGHT + (1 | BROOD) + (1 | LOCATION)", "poisson"
    ),
    _alike("toenail", "outcome ~ treatment * time + (1 | patientID)", "bernoulli"),
    _alike(
        "Owls",
        "SiblingNegotiation ~ FoodTreatment * SexParent + offset(logBroodSize) + (1 | Nest)",
        "negative_binomial",
    ),
    _alike("soup", "SURENESS ~ PROD + GENDER + (1 | RESP)", "cumulative", "brm"),
    _alike("MathAchieve", "MathAch ~ SES + MEANSES + Sex + (SES | School)", note=_INDEPENDENT),
    _alike("Orthodont", "distance ~ age * Sex + (1 | Subject)", "student_t", "brm"),
    _alike("epilepsy", "count ~ zAge + zBase * Trt + (1 | patient) + (1 | obs)", "poisson"),
    _alike(
        "Boston",
        "medv ~ crim + zn + indus + chas + nox + rm + age + dis + rad + tax + ptratio + lstat",
    ),
    Case(
        "assink2016",
        "bf(yi ~ deltype + meta_V(vi) + (1 | study))",
        stan="brm(yi | se(sqrt(vi), sigma = TRUE) ~ deltype + (1 | study))",
    ),
)

SETS = {"main": _MAIN, "structured": (_Q4, *_UNMATCHED), "further": _FURTHER}
CASES = {case.name: case for cases in SETS.values() for case in cases}
