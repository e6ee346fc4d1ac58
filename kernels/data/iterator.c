/* Iterators, which runs take turns at, and the names that let a feed choose one. */
#include <pthread.h>
#include <stdio.h>

#include "common/map.h"
#include "kernels/data/dataset.h"
#include "kernels/state/list.h"

#define PATIENCE_NS 5000000
#define NAME_BYTES 32

typedef struct iterator {
    pthread_mutex_t lock; /* held while the pipeline's functions run */
    _Atomic pthread_t holder;
    grun_tensor dataset;
    grun_cursor *cursor;
    char name[NAME_BYTES + 1]; /* empty until one is asked for */
} iterator;

static void iterator_clear(void *object)
{
    iterator *self = object;
    grun_cursor_free(GRUN_MOVE(self->cursor));
    grun_tensor_clear(&self->dataset);
}

const grun_class grun_iterator_class = { "an iterator", GRUN_RESOURCE, sizeof(iterator),
                                         iterator_clear };

static void unlock(iterator *self)
{
    if (!self)
        return;
    self->holder = 0;
    pthread_mutex_unlock(&self->lock);
}
GRUN_DEFINE_AUTO(iterator, unlock)

/* The run that holds the lock may never end, so waiting for it heeds `stop`. */
static grun_status lock(const grun_tensor *tensor, const grun_stop *stop, iterator **out,
                        grun_error *err)
{
    GRUN_TRY(grun_object_expect(tensor, &grun_iterator_class, err));
    iterator *self = tensor->data;
    if (pthread_equal(self->holder, pthread_self()))
        return grun_fail(err, GRUN_FAILED_PRECONDITION, "the iterator's own pipeline uses it");
    for (bool locked = pthread_mutex_trylock(&self->lock) == 0; !locked;) {
        GRUN_TRY(grun_stop_check(stop, err));
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + PATIENCE_NS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + PATIENCE_NS) % 1000000000;
        locked = pthread_mutex_timedlock(&self->lock, &until) == 0;
    }
    self->holder = pthread_self();
    *out = self;
    return GRUN_OK;
}

static grun_status new_iterator(const grun_dynamic_args *args, grun_error *err)
{
    return grun_object_new(&grun_iterator_class, args->out, err);
}

GRUN_DATA_OP(new_iterator, "NewIterator", 0, 0, 1, GRUN_OP_BRIEF, grun_infer_resource,
             new_iterator);

static grun_status start_on(iterator *self, const grun_tensor *dataset, grun_error *err)
{
    grun_cursor *cursor;
    GRUN_TRY(grun_cursor_new(dataset, &cursor, err));
    iterator_clear(self);
    self->dataset = grun_tensor_ref(dataset);
    self->cursor = cursor;
    return GRUN_OK;
}

static grun_status start(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_AUTO(iterator) self = NULL;
    GRUN_TRY(lock(&args->in[1], args->stop, &self, err));
    return start_on(self, args->in, err);
}

GRUN_DATA_OP(start_iterator, "StartIterator", 2, 2, 0, 0, grun_infer_nothing, start);

static grun_status start_once(const grun_dynamic_args *args, grun_error *err)
{
    const grun_start_once_attrs *attrs = args->attrs;
    GRUN_AUTO(iterator) self = NULL;
    GRUN_TRY(lock(args->in, args->stop, &self, err));
    args->out[0] = grun_tensor_ref(args->in);
    if (self->cursor)
        return GRUN_OK;
    GRUN_SCOPED(grun_tensor) dataset = { 0 };
    grun_dynamic_args call = { .outputs = 1, .out = &dataset, args->stop, args->host };
    GRUN_TRY(args->host->call(args->host->context, attrs->function, &call, err));
    return start_on(self, &dataset, err);
}

GRUN_DATA_OP(start_once, "StartOnce", 1, 1, 1, 0, grun_infer_resource, start_once);

grun_status grun_infer_element(grun_infer *op, grun_error *err)
{
    (void)err;
    const grun_element_attrs *attrs = op->attrs;
    for (int i = 0; i < op->outputs; i++)
        op->out[i] = attrs->components[i];
    return GRUN_OK;
}

grun_status grun_expect_declared(const grun_dynamic_args *args, grun_error *err)
{
    const grun_element_attrs *attrs = args->attrs;
    for (int i = 0; i < args->outputs; i++) {
        const grun_tensor *got = &args->out[i];
        const grun_fact *want = &attrs->components[i];
        if (got->dtype != want->dtype || !grun_shape_compatible(&got->shape, &want->shape))
            return grun_invalid(err, "component %d is %s %s, but is declared as %s %s", i,
                                grun_dtype_text(got->dtype), grun_shape_text(&got->shape).text,
                                grun_dtype_text(want->dtype), grun_shape_text(&want->shape).text);
    }
    return GRUN_OK;
}

static grun_status give_next(grun_cursor *cursor, const grun_dynamic_args *args, grun_error *err)
{
    if (cursor->set->width != (size_t)args->outputs)
        return grun_invalid(err, "an element has %zu components, but %d are declared",
                            cursor->set->width, args->outputs);
    GRUN_TRY(grun_cursor_next(cursor, args, args->out, err));
    return grun_expect_declared(args, err);
}

static grun_status next_element(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_AUTO(iterator) self = NULL;
    GRUN_TRY(lock(args->in, args->stop, &self, err));
    if (!self->cursor)
        return grun_fail(err, GRUN_FAILED_PRECONDITION,
                         "the iterator has not been initialized: run its initializer first");
    return give_next(self->cursor, args, err);
}

GRUN_DATA_OP(next_element, "NextElement", 1, 1, GRUN_ANY_COUNT, 0, grun_infer_element,
             next_element);

static grun_status next_optional(const grun_dynamic_args *args, grun_error *err)
{
    const grun_element_attrs *attrs = args->attrs;
    GRUN_SCOPED(grun_elements) element = { 0 };
    grun_dynamic_args step = *args;
    step.outputs = (int)attrs->count;
    GRUN_TRY(grun_elements_extend(&element, (size_t)attrs->count, &step.out, err));
    grun_status status = next_element(&step, err);
    if (status != GRUN_OK && status != GRUN_OUT_OF_RANGE)
        return status;
    grun_dynamic_args wrap = { NULL, status == GRUN_OK ? step.outputs : 0, 1, step.out, args->out };
    return grun_op_eval(&grun_op_new_optional, &wrap, err);
}

GRUN_DATA_OP(next_optional, "NextOptional", 1, 1, 1, 0, grun_infer_variant, next_optional);

static grun_status only_element(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_AUTO(grun_cursor) cursor = NULL;
    GRUN_TRY(grun_cursor_new(args->in, &cursor, err));
    grun_status status = give_next(cursor, args, err);
    if (status != GRUN_OK)
        return status == GRUN_OUT_OF_RANGE ? grun_invalid(err, "the dataset is empty") : status;
    GRUN_SCOPED(grun_elements) spare = { 0 };
    grun_tensor *second;
    GRUN_TRY(grun_elements_extend(&spare, cursor->set->width, &second, err));
    status = grun_cursor_next(cursor, args, second, err);
    if (status == GRUN_OK)
        return grun_invalid(err, "the dataset has more than one element");
    return status == GRUN_OUT_OF_RANGE ? GRUN_OK : status;
}

GRUN_DATA_OP(only_element, "OnlyElement", 1, 1, GRUN_ANY_COUNT, 0, grun_infer_element,
             only_element);

typedef struct names {
    pthread_mutex_t lock;
    grun_map buffers; /* of iterators, each with a reference */
} names;

static void names_clear(void *object)
{
    names *self = object;
    for (size_t i = 0; i < self->buffers.capacity; i++)
        grun_buffer_unref(self->buffers.slots[i].value);
    grun_map_clear(&self->buffers);
}

const grun_class grun_iterator_names_class = { "the names of iterators", GRUN_RESOURCE,
                                               sizeof(names), names_clear };

static grun_status infer_name(grun_infer *op, grun_error *err)
{
    (void)err;
    op->out->dtype = GRUN_STRING;
    return GRUN_OK;
}

static grun_status name_iterator(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_expect(args->in, &grun_iterator_names_class, err));
    GRUN_AUTO(iterator) self = NULL;
    GRUN_TRY(lock(&args->in[1], args->stop, &self, err));
    if (!*self->name) {
        grun_stream bits;
        GRUN_TRY(grun_stream_from_entropy(&bits, err));
        snprintf(self->name, sizeof self->name, "%016" PRIx64 "%016" PRIx64, bits.low, bits.high);
    }
    grun_string name = { self->name, NAME_BYTES };
    GRUN_TRY(grun_tensor_copy(args->out, &(grun_tensor){ GRUN_STRING, .data = &name }, err));

    names *all = args->in->data;
    grun_status status = GRUN_OK;
    pthread_mutex_lock(&all->lock);
    if (!grun_map_get(&all->buffers, name.data, name.size)) {
        status = grun_map_put(&all->buffers, name.data, name.size, args->in[1].buffer, err);
        if (status == GRUN_OK)
            grun_buffer_ref(args->in[1].buffer);
    }
    pthread_mutex_unlock(&all->lock);
    return status;
}

GRUN_DATA_OP(name_iterator, "NameIterator", 2, 2, 1, 0, infer_name, name_iterator);

static grun_status infer_found(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_scalar(&op->in[1], "the handle", GRUN_STRING, err));
    return grun_infer_resource(op, err);
}

static grun_status find_iterator(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_expect(args->in, &grun_iterator_names_class, err));
    names *all = args->in->data;
    const grun_string *name = args->in[1].data;
    pthread_mutex_lock(&all->lock);
    grun_buffer *found = grun_buffer_ref(grun_map_get(&all->buffers, name->data, name->size));
    pthread_mutex_unlock(&all->lock);
    if (!found)
        return grun_invalid(err, "the handle is not that of an iterator of this session");
    args->out[0] = (grun_tensor){ GRUN_RESOURCE, .data = found->data, found };
    return GRUN_OK;
}

GRUN_DATA_OP(find_iterator, "FindIterator", 2, 2, 1, GRUN_OP_BRIEF, infer_found, find_iterator);
