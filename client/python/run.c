/* From Python's feeds and fetches to the library's, and from its answer back. */
#include "client/python/run.h"

/* Follows the fetch tree. The wire carries only lists, so a dict's keys may be of any type. */
typedef struct py_form {
    PyObject *like; /* NULL for a leaf */
    PyObject *keys; /* of a dict */
    struct py_form *items;
} py_form;

void py_run_clear(py_run *run)
{
    grun_arena_clear(&run->arena);
}

bool py_run_init(py_run *run, PyObject *session, PyObject *timeout)
{
    run->timeout = timeout;
    run->client = ((py_resource *)session)->client;
    run->object = py_hold(&run->arena, Py_NewRef(session));
    run->session = run->object ? py_session_use(&run->arena, session) : NULL;
    return run->session;
}

bool py_names_from(grun_arena *arena, PyObject *tuple, const char *const **out, size_t *count)
{
    if (tuple == Py_None)
        return true;
    Py_ssize_t size = PyTuple_Size(tuple);
    const char **names = size < 0 ? NULL : PY_NEW(arena, const char *, size);
    for (Py_ssize_t i = 0; names && i < size; i++)
        if (!(names[i] = py_name(arena, PyTuple_GET_ITEM(tuple, i))))
            return false;
    *out = names;
    *count = (size_t)size;
    return names;
}

/* If `*object` is a `marker`, replaces it with its attribute. */
static bool unwrap(grun_arena *arena, PyObject *marker, const char *attribute, PyObject **object,
                   bool *marked)
{
    *marked = (PyObject *)Py_TYPE(*object) == marker;
    if (*marked)
        *object = py_hold(arena, PyObject_GetAttrString(*object, attribute));
    return marker && *object;
}

static bool set_feed(py_run *run, PyObject *key, PyObject *value, grun_feed *feed)
{
    grun_arena *arena = &run->arena;
    if (!PyLong_Check(key) && !(feed->name = py_name(arena, key)))
        return false;
    int viewed = py_array_view(arena, value, &feed->array);
    if (viewed)
        return viewed > 0;
    if (!unwrap(arena, PY_IMPORT("graphrun.handles", "consume"), "handle", &value, &feed->consume))
        return false;
    if (PyObject_TypeCheck(value, &py_handle_type)) {
        feed->handle = ((py_handle *)value)->handle;
        return py_hold(arena, Py_NewRef(value));
    }
    if (feed->consume)
        return py_fail(GRUN_INVALID_ARGUMENT, "feed %R: only a handle can be consumed", key);
    PyObject *label = feed->name ? PyUnicode_FromString(feed->name) : Py_NewRef(key);
    PyObject *layout =
        PyObject_CallMethod(run->object, "_lay_out", "NOO", label, value, run->timeout);
    return py_array_unpack(arena, layout, &feed->array);
}

bool py_run_set_pairs(py_run *run, PyObject *pairs)
{
    GRUN_AUTO(PyObject) items = PySequence_Tuple(pairs);
    if (!items)
        return false;
    run->feed_count = (size_t)PyTuple_GET_SIZE(items);
    run->feeds = PY_NEW(&run->arena, grun_feed, run->feed_count);
    for (size_t i = 0; run->feeds && i < run->feed_count; i++) {
        PyObject *key, *value;
        if (!PyArg_UnpackTuple(PyTuple_GET_ITEM(items, i), "feed", 2, 2, &key, &value) ||
            !set_feed(run, key, value, &run->feeds[i]))
            return false;
    }
    return run->feeds;
}

static bool set_fetch(grun_arena *arena, PyObject *object, grun_fetch *fetch, py_form *form);

static bool set_items(grun_arena *arena, PyObject *container, grun_fetch *fetch, py_form *form)
{
    /* Copies, since another thread may change the container during the run. */
    form->like = py_hold(arena, Py_NewRef(container));
    GRUN_AUTO(PyObject) items = form->like ? PySequence_Tuple(container) : NULL;
    if (!items)
        return false;
    if (PyDict_Check(container) && !(form->keys = py_hold(arena, Py_NewRef(items))))
        return false;
    size_t count = (size_t)PyTuple_GET_SIZE(items);
    grun_fetch *fetches = PY_NEW(arena, grun_fetch, count);
    form->items = PY_NEW(arena, py_form, count);
    if (!fetches || !form->items)
        return false;
    *fetch = (grun_fetch){ .kind = GRUN_KIND_LIST, .items = fetches, .count = count };
    for (size_t i = 0; i < count; i++) {
        PyObject *at = PyTuple_GET_ITEM(items, i);
        GRUN_AUTO(PyObject) item = form->keys ? PyObject_GetItem(container, at) : Py_NewRef(at);
        if (!item || !set_fetch(arena, item, &fetches[i], &form->items[i]))
            return false;
    }
    return true;
}

static bool set_fetch(grun_arena *arena, PyObject *object, grun_fetch *fetch, py_form *form)
{
    if (PyList_Check(object) || PyTuple_Check(object) || PyDict_Check(object)) {
        if (Py_EnterRecursiveCall(""))
            return py_fail(GRUN_INVALID_ARGUMENT, "the fetches nest too deep");
        bool done = set_items(arena, object, fetch, form);
        Py_LeaveRecursiveCall();
        return done;
    }
    if (!unwrap(arena, PY_IMPORT("graphrun.handles", "keep"), "tensor", &object, &fetch->keep))
        return false;
    if (object == Py_None)
        return py_fail(GRUN_INVALID_ARGUMENT,
                       "None is not a name; execute(feeds) gives all of a model's outputs");
    if (!PyUnicode_Check(object) && !PyObject_HasAttrString(object, "__graphrun_name__") &&
        PyObject_HasAttrString(object, "shape"))
        return py_fail(GRUN_INVALID_ARGUMENT,
                       "a fetch is a %s, not a name; the fetches come first, and then the feeds",
                       Py_TYPE(object)->tp_name);
    fetch->name = py_name(arena, object);
    return fetch->name;
}

bool py_run_set(py_run *run, PyObject *fetch, PyObject *feeds)
{
    run->fetch = PY_NEW(&run->arena, grun_fetch, 1);
    run->form = PY_NEW(&run->arena, py_form, 1);
    if (!run->fetch || !run->form || !set_fetch(&run->arena, fetch, run->fetch, run->form))
        return false;
    if (feeds == Py_None)
        return true;
    GRUN_AUTO(PyObject) pairs = PyMapping_Items(feeds);
    if (!pairs)
        return py_fail(GRUN_INVALID_ARGUMENT, "the feeds are a %s, not a mapping from names",
                       Py_TYPE(feeds)->tp_name);
    return py_run_set_pairs(run, pairs);
}

typedef struct answer {
    PyObject *client;
    PyObject *owner; /* of the result */
    PyObject *lent;  /* the addresses that arrays already lie at; NULL if there is one leaf */
} answer;

/* A tensor that was fetched twice is stored once, but writing to one leaf must not change another.
 */
static PyObject *array_of(const answer *self, const grun_array *array)
{
    if (!self->lent)
        return py_array_new(array, self->owner);
    GRUN_AUTO(PyObject) address = PyLong_FromVoidPtr((void *)array->data);
    Py_ssize_t before = PySet_GET_SIZE(self->lent);
    if (!address || PySet_Add(self->lent, address))
        return NULL;
    return py_array_new(array, PySet_GET_SIZE(self->lent) > before ? self->owner : NULL);
}

static PyObject *contain(const py_form *form, PyObject *list)
{
    if (!form || PyList_CheckExact(form->like))
        return Py_NewRef(list);
    if (PyTuple_CheckExact(form->like))
        return PyList_AsTuple(list);
    GRUN_AUTO(PyObject) plain = form->keys ? PyDict_New() : Py_NewRef(list);
    for (Py_ssize_t i = 0; plain && form->keys && i < PyList_GET_SIZE(list); i++)
        if (PyDict_SetItem(plain, PyTuple_GET_ITEM(form->keys, i), PyList_GET_ITEM(list, i)))
            return NULL;
    if (!plain || PyDict_CheckExact(form->like))
        return GRUN_MOVE(plain);
    PyObject *imitate = PY_IMPORT("graphrun.session", "imitate");
    return imitate ? PyObject_CallFunctionObjArgs(imitate, form->like, plain, NULL) : NULL;
}

static PyObject *value_of(const answer *self, const grun_result *result, const py_form *form)
{
    if (result->kind == GRUN_KIND_ARRAY)
        return array_of(self, &result->array);
    if (result->kind == GRUN_KIND_HANDLE)
        return py_handle_new(self->client, result->handle);
    if (result->kind == GRUN_KIND_OP)
        Py_RETURN_NONE;
    GRUN_AUTO(PyObject) list = PyList_New((Py_ssize_t)result->count);
    for (size_t i = 0; list && i < result->count; i++) {
        PyObject *item = value_of(self, &result->items[i], form ? &form->items[i] : NULL);
        if (!item)
            return NULL;
        PyList_SET_ITEM(list, i, item);
    }
    return list ? contain(form, list) : NULL;
}

PyObject *py_run_answer_take(py_run *run, grun_result *result)
{
    GRUN_AUTO(PyObject) owner = py_result_owner_take(result);
    if (!owner)
        return NULL;
    GRUN_AUTO(PyObject) lent = result->count ? PySet_New(NULL) : NULL;
    if (result->count && !lent)
        return NULL;
    answer self = { run->client, owner, lent };
    PyObject *value = value_of(&self, result, run->form);
    /* Or an array that was kept would keep the tensors of the handles that came with it. */
    grun_result_drop_handles(result);
    return value;
}
