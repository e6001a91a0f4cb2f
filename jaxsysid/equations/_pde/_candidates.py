"""The terms on offer. Each is a derivative of a product, which goes by parts."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

AXES = "xyz"

# A field or an input by its position, and whether it is conjugated.
Factors = tuple[tuple[int, bool], ...]
# A sum of derivatives: for each, its weight and its order along each axis of space.
Operator = tuple[tuple[int, tuple[int, ...]], ...]


class Setting(NamedTuple):
    """What the equations are about, and how far to look.

    Attributes:
        is_complex: For each of the fields, then the inputs.
        periodic: For each axis of space.
        order: Of the time derivative.
        velocity: The variables, one for each axis, whose divergence is zero.
    """

    fields: tuple[str, ...]
    inputs: tuple[str, ...]
    is_complex: tuple[bool, ...]
    periodic: tuple[bool, ...]
    degree: int
    max_order: int
    order: int
    velocity: tuple[int, ...] = ()

    @property
    def dimensions(self) -> int:
        """The number of axes of space."""
        return len(self.periodic)

    @property
    def has_pressure(self) -> bool:
        """Whether the velocity is among the fields whose equations are sought."""
        return bool(self.velocity) and max(self.velocity) < len(self.fields)

    def along(self, *axes: int) -> tuple[int, ...]:
        """How often each axis of space is among `axes`."""
        return tuple(map(axes.count, range(self.dimensions)))


class Part(NamedTuple):
    """weight × Π xᵢ^powers × ∂^orders ∂ₜ^rate (Π factors), in the equation of `field`.

    Attributes:
        carried: Whether the first factor is a divergence-free velocity, so that its
            derivative cancels against the other parts.
    """

    field: int
    factors: Factors
    orders: tuple[int, ...]
    powers: tuple[int, ...]
    weight: complex = 1
    rate: int = 0
    carried: bool = False


class Candidate(NamedTuple):
    """Parts that share one real coefficient. Simpler ones are cheaper to choose."""

    parts: tuple[Part, ...]
    complexity: int

    def is_correction(self) -> bool:
        """Whether the error of a finite difference could have this form."""
        order = sum(self.parts[0].orders)
        return order > 2 or (order == 2 and len(self.parts[0].factors) > 1)

    def families(self) -> tuple[bool, ...]:
        """Whether it is in each set of terms from which the search starts afresh.

        They are nothing; reactions and diffusion, with and without the shared cubes;
        transport; linear terms; and all but the rarest.
        """
        first = self.parts[0]
        order, degree = sum(first.orders), len(first.factors)
        uniform, shared = not any(first.powers), degree == 3 and self.complexity == 2
        reactive = uniform and (
            order == 0 or (degree, order, self.complexity) == (1, 2, 3)
        )
        return (
            False,
            reactive and not shared,
            reactive,
            uniform and order > 0 and (degree == 1 or order == 1),
            degree < 2 and self.complexity <= 5,
            self.complexity <= 5 and not shared,
        )


class Equation(NamedTuple):
    """The equation of one field, or of a velocity's components together."""

    fields: tuple[int, ...]
    candidates: tuple[Candidate, ...]

    def stiffest(self) -> int:
        """The first candidate that is the highest derivative of the field itself."""
        parts = [candidate.parts[0] for candidate in self.candidates]
        orders = [sum(p.orders) if p.factors == _plain(p.field) else -1 for p in parts]
        return orders.index(max(orders))


def find_equations(setting: Setting) -> tuple[Equation, ...]:
    """The equations to be found, with their candidates."""
    vector = setting.velocity if setting.has_pressure else ()
    equations = [Equation(vector, tuple(_vector_terms(setting)))] if vector else []
    for field in range(len(setting.fields)):
        if field in vector:
            continue
        weights = (1, 1j) if setting.is_complex[field] else (1,)
        candidates = (
            Candidate(tuple(p._replace(weight=p.weight * w) for p in parts), complexity)
            for parts, complexity in _scalar_terms(setting, field)
            for w in weights
        )
        equations.append(Equation((field,), tuple(candidates)))
    return tuple(equations)


def _scalar_terms(setting: Setting, field: int) -> Iterator[Candidate]:
    products = list(_products(setting, field))
    for factors in products:
        moving = any(variable in setting.velocity for variable, _ in factors)
        highest = 0 if moving else _highest_order(setting, factors)
        for operator, cost in _operators(setting, highest, len(factors) == 1):
            yield _apply(setting, operator, [(field, factors)], len(factors) + cost)
    if setting.velocity and setting.degree and setting.max_order:
        yield _advection(setting, [field])
    plain = [i for i in range(len(setting.fields)) if not setting.is_complex[i]]
    if len(plain) > 1 and setting.degree > 1 and not setting.velocity:
        for other in plain:
            cubes = [(field, _plain(i, i, other)) for i in plain]
            yield _apply(setting, _identity(setting), cubes, 2)
    yield from _position_terms(setting, field, products)
    yield from _damping_terms(setting, [field])


def _products(setting: Setting, field: int) -> Iterator[Factors]:
    """Monomials up to `degree` + 1; those with an input are at most bilinear."""
    letters = [
        (variable, conjugate)
        for variable, is_complex in enumerate(setting.is_complex)
        for conjugate in (False, True)[: 1 + is_complex]
    ]
    for size in range(setting.degree + 2):
        for factors in itertools.combinations_with_replacement(letters, size):
            inputs = sum(variable >= len(setting.fields) for variable, _ in factors)
            if inputs > 1 or (inputs and size > 2):
                continue
            if size > 1 and any(i in setting.velocity for i, _ in factors):
                continue
            plain, starred = (
                [i for i, c in factors if setting.is_complex[i] and c == conjugate]
                for conjugate in (False, True)
            )
            if setting.is_complex[field]:
                if size == 1 or len(starred) <= len(plain):
                    yield factors
            elif plain == starred:
                yield factors


def _highest_order(setting: Setting, factors: Factors) -> int:
    if any(variable >= len(setting.fields) for variable, _ in factors):
        return min(setting.max_order, 1)
    if len(factors) == 1:
        return 0 if factors[0][1] else setting.max_order
    return min(setting.max_order, 2) if factors else 0


def _operators(
    setting: Setting, highest: int, linear: bool
) -> Iterator[tuple[Operator, int]]:
    """Derivatives with their costs: a Laplacian is cheaper than one of its parts."""
    axes = range(setting.dimensions)
    yield _identity(setting), 0
    for order in range(1, highest + 1):
        if order % 2 == 0:
            pairs = itertools.product(axes, repeat=order // 2)
            yield tuple((1, setting.along(*half, *half)) for half in pairs), order
        if order == 1 or (linear and (order % 2 or len(axes) > 1)):
            extra = order > 1 and len(axes) > 1
            for axis in axes:
                yield ((1, setting.along(*[axis] * order)),), order + extra
        if order == 2 and linear:
            for pair in itertools.combinations(axes, 2):
                yield ((1, setting.along(*pair)),), 4


def _position_terms(
    setting: Setting, field: int, products: Sequence[Factors]
) -> Iterator[Candidate]:
    """Sources, potentials, drifts and diffusion that are polynomials of position."""
    axes, own = range(setting.dimensions), _plain(field)
    linear = [
        factors
        for factors in products
        if len(factors) < 2
        and all(i < len(setting.fields) and not starred for i, starred in factors)
    ]
    for size in range(1, setting.degree + 1):
        for which in itertools.combinations_with_replacement(axes, size):
            terms = [(factors, _identity(setting), 0) for factors in linear]
            walled = not any(setting.periodic[axis] for axis in which)
            if size == 1 or (walled and len(axes) == 1):
                highest = min(setting.max_order, 1 + walled)
                _, *operators = _operators(setting, highest, False)
                terms += [(own, operator, cost) for operator, cost in operators]
            for factors, operator, cost in terms:
                parts = _apply(setting, operator, [(field, factors)], 0).parts
                powers = setting.along(*which)
                yield Candidate(
                    tuple(part._replace(powers=powers) for part in parts),
                    2 + size + cost,
                )


def _vector_terms(setting: Setting) -> Iterator[Candidate]:
    """Terms of a velocity's equation. Gradients are left to the pressure."""
    velocity = setting.velocity
    whole = [(i, _plain(i)) for i in velocity]
    for operator, cost in _operators(setting, setting.max_order, True):
        if cost <= 3 + len(operator) // 4:
            yield _apply(setting, operator, whole, 1 + cost)
    if setting.degree and setting.max_order:
        yield _advection(setting, velocity)
    if setting.degree > 1:
        cubes = [(i, _plain(j, j, i)) for i in velocity for j in velocity]
        yield _apply(setting, _identity(setting), cubes, 3)
    for variable, is_complex in enumerate(setting.is_complex):
        if variable not in velocity and not is_complex:
            for field in velocity:
                force = [(field, _plain(variable))]
                yield _apply(setting, _identity(setting), force, 1)
    if len(velocity) == 3:  # in a plane, the Coriolis force is a gradient
        none = setting.along()
        for i, j in itertools.combinations(velocity, 2):
            turn = Part(i, _plain(j), none, none), Part(j, _plain(i), none, none, -1)
            yield Candidate(turn, 2)
    yield from _damping_terms(setting, velocity)


def _advection(setting: Setting, fields: Sequence[int]) -> Candidate:
    none = setting.along()
    parts = (
        Part(field, _plain(carrier, field), setting.along(axis), none, carried=True)
        for field in fields
        for axis, carrier in enumerate(setting.velocity)
    )
    return Candidate(tuple(parts), 2)


def _damping_terms(setting: Setting, fields: Sequence[int]) -> Iterator[Candidate]:
    """The first time derivative, where the equation gives the second."""
    if setting.order == 1:
        return
    for operator, cost in _operators(setting, min(setting.max_order, 2), False):
        parts = _apply(setting, operator, [(i, _plain(i)) for i in fields], 0).parts
        yield Candidate(tuple(part._replace(rate=1) for part in parts), 2 + cost)


def _apply(
    setting: Setting,
    operator: Operator,
    products: Sequence[tuple[int, Factors]],
    complexity: int,
) -> Candidate:
    parts = (
        Part(field, factors, orders, setting.along(), weight)
        for field, factors in products
        for weight, orders in operator
    )
    return Candidate(tuple(parts), complexity)


def _identity(setting: Setting) -> Operator:
    return ((1, setting.along()),)


def _plain(*variables: int) -> Factors:
    return tuple((variable, False) for variable in variables)
