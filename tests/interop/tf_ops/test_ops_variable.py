"""Each op on variables against TensorFlow. A case makes its variables, uses them and reads them."""

import inspect
import itertools
import uuid

import numpy as np
import pytest
import tensorflow as tf

from differential import DTYPES, FLOATS, bfloat16, case, sample

raw = tf.raw_ops
NUMBERS = [np.int32, np.int64, np.float16, np.float32, np.float64]
FORMS = pytest.mark.parametrize("resource", [False, True], ids=["reference", "resource"])


def ints(*items):
    return np.array(items, np.int32)


def declare(resource, dtype, shape=None):
    """The daemon shares variables by name, so each gets a new one."""
    make = raw.VarHandleOp if resource else raw.VariableV2
    return make(dtype=dtype, shape=tf.TensorShape(shape), shared_name=uuid.uuid4().hex)


def assign(variable, value, **attrs):
    if variable.dtype == tf.resource:
        return raw.AssignVariableOp(resource=variable, value=value, **attrs)
    return raw.Assign(ref=variable, value=value, **attrs)


def read(variable, dtype):
    if variable.dtype == tf.resource:
        return raw.ReadVariableOp(resource=variable, dtype=dtype)
    return tf.identity(variable)


def apply(name, resource, values, *operands, **attrs):
    """The op's result if it has one, and then its variables, which start with `values`."""
    variables = [declare(resource, value.dtype) for value in values]
    started = [assign(v, x, validate_shape=False) for v, x in zip(variables, values, strict=True)]
    function = getattr(raw, name)
    names = inspect.signature(function).parameters
    with tf.control_dependencies(started):
        done = function(**dict(zip(names, [*variables, *operands], strict=False)), **attrs)
    with tf.control_dependencies([done]):
        after = [read(v, x.dtype) for v, x in zip(variables, values, strict=True)]
    return [done, *after] if isinstance(done, tf.Tensor) else after


@FORMS
def test_assign(check, resource):
    rng = np.random.default_rng(0)
    name = "AssignVariableOp" if resource else "Assign"

    def replace(old, new, dtype=np.float32, **attrs):
        return case(
            apply, name, resource, [sample(rng, old, dtype)], sample(rng, new, dtype), **attrs
        )

    def first(value):
        return assign(declare(False, tf.float32, [2]), value)

    check(
        [replace((2, 3), (2, 3), dtype) for dtype in DTYPES]
        + [replace(shape, shape, validate_shape=True) for shape in [(), (0, 2)]]
        + [
            replace((2, 3), (4,), validate_shape=False),
            replace((2, 3), (4,), validate_shape=True).refused(r"cannot take float32\[4\]"),
            case(first, sample(rng, (3,))).refused(r"cannot take float32\[3\]"),
        ]
    )


@FORMS
@pytest.mark.parametrize("kind", ["Add", "Sub"])
def test_increment(check, resource, kind):
    rng = np.random.default_rng(1)
    name = f"Assign{kind}" + "VariableOp" * resource

    def change(old, by, dtype=np.float32):
        return case(apply, name, resource, [sample(rng, old, dtype)], sample(rng, by, dtype))

    check(
        [change((2, 3), (2, 3), dtype) for dtype in [*NUMBERS, np.uint8, bfloat16]]
        + [change(shape, shape) for shape in [(), (0,), (300, 200)]]
        + [change((2, 3), shape).refused("cannot take") for shape in [(), (3,), (4, 2, 3)]]
    )


@FORMS
def test_count_up_to(check, resource):
    def count(start):
        attrs = {"T": tf.as_dtype(start.dtype)} if resource else {}
        return case(apply, "Resource" * resource + "CountUpTo", resource, [start], limit=5, **attrs)

    check(
        [
            count(np.int32(4)),
            count(np.int64(-3)),
            count(np.int32(5)).refused("limit of 5"),
            count(ints(1, 2)).refused("the counter"),
        ]
    )


def test_questions(check):
    rng = np.random.default_rng(2)
    x = sample(rng, (2, 3, 4))

    def ask(name, *operands, **attrs):
        return case(apply, name, name != "IsVariableInitialized", [x], *operands, **attrs)

    def unset(resource):
        variable = declare(resource, tf.float32)
        if resource:
            return raw.VarIsInitializedOp(resource=variable)
        return raw.IsVariableInitialized(ref=variable)

    def destroyed(value, times, **attrs):
        variable = declare(True, value.dtype)
        last = assign(variable, value)
        for _ in range(times):
            with tf.control_dependencies([last]):
                last = raw.DestroyResourceOp(resource=variable, **attrs)
        with tf.control_dependencies([last]):
            return raw.VarIsInitializedOp(resource=variable)

    floats = {"dtype": tf.float32}
    check(
        [
            ask("IsVariableInitialized"),
            ask("VarIsInitializedOp"),
            case(unset, True),
            case(unset, False),
            ask("VariableShape"),
            ask("VariableShape", out_type=tf.int64),
            ask("DisableCopyOnRead"),
            ask("ResourceGather", ints([1, 0], [1, 1]), **floats),
            ask("ResourceGather", ints(), **floats),
            ask("ResourceGather", ints([2, 0], [1, 1]), batch_dims=1, **floats),
            ask("ResourceGather", ints(2), **floats).refused("index 2"),
            ask("ResourceGatherNd", ints([1, 2], [0, 0]), **floats),
            ask("ResourceGatherNd", ints([1, 3]), **floats).refused("index 3"),
            case(destroyed, x, 2),
            case(destroyed, x, 1, ignore_lookup_error=False),
            case(destroyed, x, 2, ignore_lookup_error=False).refused("no value"),
        ]
    )


@FORMS
@pytest.mark.parametrize("kind", ["Update", "Add", "Sub", "Mul", "Div", "Min", "Max"])
def test_scatter(check, resource, kind):
    rng = np.random.default_rng(3)

    def scatter(form, indices, updates, dtype=np.float32, shape=(5, 3)):
        updates = sample(rng, updates, dtype)
        updates[updates == 0] = 1
        name = "Resource" * resource + f"Scatter{form}{kind}"
        made = case(apply, name, resource, [sample(rng, shape, dtype)], indices, updates)
        return made.within(8e-3) if dtype is np.float16 else made

    rows = ints(4, 0, 4)
    cases = [scatter("", rows, (3, 3), dtype) for dtype in NUMBERS]
    cases += [
        scatter("", rows.astype(np.int64), ()),
        scatter("", ints([1, 2], [3, 0]), (2, 2, 3)),
        scatter("", np.int32(2), (), shape=(5,)),
        scatter("", ints(), (0, 3)),
        scatter("", ints(5), (1, 3)).refused("index 5"),
        scatter("", rows, (2, 3)).refused("the updates"),
    ]
    if kind == "Update":
        cases += [scatter("", rows, (3, 3), dtype) for dtype in (np.bool_, np.object_)]
    if kind == "Div":
        name = "Resource" * resource + "ScatterDiv"
        zero = case(apply, name, resource, [ints(4, 6)], ints(0, 1), ints(2, 0))
        cases += [zero.refused("division by zero")] * resource  # TensorFlow's other form traps
    if kind not in ("Mul", "Div"):
        cases += [scatter("Nd", ints([4, 1], [0, 2], [4, 1]), (3,), dtype) for dtype in NUMBERS]
        cases += [
            scatter("Nd", rows[:, None], (3, 3)),
            scatter("Nd", ints([4, 3]), (1,)).refused("index 3"),
        ]
    check(cases)


@FORMS
def test_slice_assign(check, resource):
    rng = np.random.default_rng(4)

    def change(value, dtype=np.float32, **masks):
        name = "Resource" * resource + "StridedSliceAssign"
        bounds = ints(3, 1), ints(0, 3), ints(-2, 1)
        old = [sample(rng, (4, 3), dtype)]
        return case(apply, name, resource, old, *bounds, sample(rng, value, dtype), **masks)

    check(
        [change((2, 2), dtype) for dtype in [*NUMBERS, np.object_]]
        + [change((2,), shrink_axis_mask=2), change((3,), begin_mask=2), change(())]
        + [change((3, 2)).refused("does not broadcast")]
    )


SETTINGS = {"lr_power": -0.5, "beta1_power": 0.81, "beta2_power": 0.9, "epsilon": 0.01}
OPTIONS = {"use_nesterov": True, "update_slots": False, "multiply_linear_by_lr": True}
COMMON = ["GradientDescent", "Momentum", "RMSProp", "Adam"]
RARE = ["KerasMomentum", "Adagrad", "AdagradV2", "Adadelta", "CenteredRMSProp", "AdamWithAmsgrad"]
RARE += ["AdaMax", "Ftrl", "FtrlV2", "ProximalGradientDescent", "ProximalAdagrad"]


def step(rng, name, shape=(5, 19), dtype=np.float32, rows=(3, 0, 3), options=None, **given):
    """A case whose operands are drawn to suit their names, but for those that are given."""
    definition = tf.compat.v1.get_default_graph().op_def_for_type(name)
    sparse = "Sparse" in name
    states, operands = [], []
    for arg in definition.input_arg:
        if arg.is_ref or arg.type == tf.resource.as_datatype_enum:
            low, high = {"var": (-1, 1), "mg": (-0.3, 0.3), "linear": (-2, 2)}.get(arg.name, (1, 2))
            states.append(rng.uniform(low, high, given.get(arg.name, shape)).astype(dtype))
        elif arg.name in ("grad", "delta"):
            wanted = (len(rows), *shape[1:]) if sparse else shape
            operands.append(sample(rng, given.get("grad", wanted), dtype))
        elif arg.name == "indices":
            operands.append(ints(*rows))
        else:
            number = given.get(arg.name, SETTINGS.get(arg.name, rng.uniform(0.3, 0.7)))
            operands.append(np.asarray(number).astype(dtype))
    made = case(apply, name, "Resource" in name, states, *operands, **(options or {}))
    return made.within({np.float16: 1e-2, bfloat16: 8e-2}[dtype]) if dtype in FLOATS[:2] else made


def dtypes_for(name):
    """Those that TensorFlow has a kernel for."""
    if "Proximal" in name:
        return [np.float32, np.float64]
    if "AdaMax" in name or ("Sparse" in name and "RMSProp" in name):
        return [np.float16, np.float32, np.float64]
    return FLOATS


@pytest.mark.parametrize("kind", COMMON + [pytest.param(k, marks=pytest.mark.full) for k in RARE])
def test_optimizer(check, kind):
    """TensorFlow rounds half floats after every operation, and the daemon once."""
    rng = np.random.default_rng(5)
    cases = []
    for form in itertools.product(["", "Resource"], ["", "Sparse"]):
        name = "".join(form) + "Apply" + kind
        if not hasattr(raw, name):
            continue
        parameters = inspect.signature(getattr(raw, name)).parameters
        cases += [step(rng, name, dtype=dtype) for dtype in dtypes_for(name)]
        cases += [step(rng, name, options={k: v}) for k, v in OPTIONS.items() if k in parameters]
        cases += [step(rng, name, (9000,)), step(rng, name, grad=(2, 19)).refused("the gradient")]
        cases += [step(rng, name, lr=[1, 2], alpha=[1, 2]).refused("the learning rate")]
        if form[1]:
            cases += [step(rng, name, (6, 3000), rows=(5, 0, 2, 4))]
            cases += [step(rng, name, rows=()), step(rng, name, rows=[5]).refused("index 5")]
        else:
            cases += [step(rng, name, shape) for shape in [(), (0, 2)]]
        if "accum" in parameters:
            cases += [step(rng, name, accum=(5, 2)).refused("each slot")]
        if "Ftrl" in kind:
            cases += [step(rng, name, lr_power=-0.7)]
            cases += [step(rng, name, lr_power=1).refused("not be positive")] * bool(form[1])
        if "l1" in parameters:
            cases += [step(rng, name, l1=-1).or_refused(), step(rng, name, l2=-0.1).or_refused()]
        if kind == "ProximalAdagrad":
            cases += [step(rng, name, lr=0).refused("must be positive")]
    check(cases)
