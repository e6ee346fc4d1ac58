/* Runs the stages in order. A run writes only what it owns or has claimed, so runs overlap. */
#include "server/runtime/execution/executor.h"

#include "kernels/array/room.h"
#include "kernels/pool.h"
#include "server/compile/control.h"
#include "server/runtime/counters.h"
#include "server/runtime/execution/pace.h"
#include "server/runtime/execution/stage.h"
#include "server/runtime/execution/turns.h"

/* Past this much work, a run stops counting as short. */
#define SLOW_NS 100000.0
/* Runs take turns at a plan of this much work, beside which a change of thread is cheap. */
#define TURN_NS (10 * SLOW_NS)
#define BRIEF_OP_NS 200.0
#define BYTE_NS 0.1

#define IS_DEAD "has no value, since it is on a branch that was not taken"

typedef struct execution {
    const grun_run *run;
    const grun_host *host;
    grun_bytes key;
    grun_buffer *memory;
    double work;
    grun_pace pace;
    bool unplannable;
} execution;

static void execution_clear(execution *e)
{
    grun_bytes_clear(&e->key);
    grun_buffer_unref(e->memory);
    grun_pace_clear(&e->pace);
}

/* A program that is running: the whole run's, or the body of a loop. */
typedef struct activation {
    const grun_program *program;
    grun_tensor *slots;
    grun_cached **plans; /* that each stage last used, for the next iteration */
    grun_tensor *exits;  /* where a loop's state goes when its test fails */
    bool exited;
} activation;

static void activation_clear(activation *a)
{
    if (!a->slots)
        return;
    grun_tensors_clear(a->slots, (size_t)a->program->slot_count);
    for (int i = 0; i < a->program->stage_count; i++)
        grun_cached_unref(a->plans[i]);
    grun_free(a->slots);
}

static grun_status activation_init(activation *a, const grun_program *program, grun_error *err)
{
    size_t slots = (size_t)program->slot_count, stages = (size_t)program->stage_count;
    *a = (activation){ program };
    a->slots = grun_alloc_zeroed(1, slots * sizeof *a->slots + stages * sizeof(grun_cached *));
    if (!a->slots)
        return grun_no_memory(err, "the run");
    a->plans = (grun_cached **)(a->slots + slots);
    return GRUN_OK;
}

/* A borrowed tensor, which may be dead. */
static grun_tensor value_of(const activation *a, const grun_value *value)
{
    int slot = a->program->slots[value->id];
    return slot == GRUN_NO_SLOT ? grun_fact_view(&value->fact) : a->slots[slot];
}

static void finish_slots(activation *a, const grun_stage *stage)
{
    for (int i = 0; i < stage->finished_count; i++)
        grun_tensor_clear(&a->slots[stage->finished[i]]);
}

/* Once an unplanned stage has run. A list may be spent before its slot is finished. */
static void release_spent(activation *a, const grun_stage *stage)
{
    for (uint32_t left = stage->spent; left; left &= left - 1)
        grun_tensor_clear(&a->slots[stage->locals[stage->ops->in[__builtin_ctz(left)]].slot]);
}

static void expect_work(execution *e, double work)
{
    if (e->work < SLOW_NS && e->work + work >= SLOW_NS)
        grun_run_is_slow(e->run);
    e->work += work;
}

/* ---- Planned stages */

typedef struct plan_order {
    execution *e;
    const grun_occasion *occasion;
} plan_order;

static grun_status make_plan(void *context, grun_arena *arena, const void **object, grun_error *err)
{
    const plan_order *order = context;
    const grun_plan *plan = NULL;
    grun_status status = grun_plan_new(order->occasion, order->e->run->stop, arena, &plan, err);
    order->e->unplannable = status == GRUN_INVALID_ARGUMENT;
    *object = plan;
    return status;
}

static grun_status run_planned(execution *e, activation *a, grun_stage *stage, grun_error *err)
{
    grun_cached **cached = &a->plans[stage - a->program->stages];
    const grun_occasion occasion = { stage, a->slots, e->run->keeps };
    GRUN_TRY(grun_plan_key(&occasion, &e->key, err));
    if (!*cached || !grun_cached_has_key(*cached, &e->key)) {
        grun_cached_unref(*cached);
        *cached = grun_cache_find(&stage->plans, &e->key);
        grun_count(*cached ? &grun_counted.plan_hits : &grun_counted.plan_misses);
    }
    if (!*cached) {
        expect_work(e, SLOW_NS);
        GRUN_TRY(grun_cache_make(&stage->plans, &e->key, make_plan, &(plan_order){ e, &occasion },
                                 e->run->stop, cached, err));
    }
    const grun_plan *plan = grun_cached_object(*cached);
    expect_work(e, plan->work);
    if (plan->work < SLOW_NS)
        return grun_stage_run(stage, plan, e->run, a->slots, &e->memory, err);

    GRUN_SCOPED(grun_turn) turn = { 0 };
    if (plan->work >= TURN_NS)
        GRUN_TRY(grun_turn_take(&turn, plan, e->run->stop, err));
    grun_pool_enter();
    grun_status status = grun_stage_run(stage, plan, e->run, a->slots, &e->memory, err);
    grun_pool_leave();
    if (turn.work) /* the next in line then gets this arena, which is in the cache */
        grun_buffer_unref(GRUN_MOVE(e->memory));
    return status;
}

/* ---- Loops */

static grun_status run_stages(execution *e, activation *a, grun_error *err);

/* Makes the body's results its first feeds. `next` is scratch space for as many. */
static grun_status go_round(activation *body, grun_tensor *next, grun_error *err)
{
    const grun_ir *ir = body->program->ir;
    for (int i = 0; i < ir->varying; i++) {
        next[i] = value_of(body, ir->results.items[i]);
        if (!next[i].dtype)
            return grun_invalid(err, "a variable of the loop has no value for the next iteration");
    }
    for (int i = 0; i < ir->varying; i++)
        grun_buffer_ref(next[i].buffer);
    for (int i = 0; i < ir->varying; i++) {
        int slot = body->program->slots[ir->results.items[i]->id];
        if (slot >= (int)ir->feeds.count)
            grun_tensor_clear(&body->slots[slot]);
        grun_tensor_clear(&body->slots[i]);
        body->slots[i] = next[i];
    }
    return GRUN_OK;
}

static grun_status run_loop(execution *e, activation *a, const grun_stage *stage,
                            const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED(activation) body = { 0 };
    GRUN_TRY(activation_init(&body, stage->body, err));
    for (int i = 0; i < args->inputs; i++)
        body.slots[i] = grun_tensor_ref(&args->in[i]);
    /* So that the loop alone holds its state, and may change it in place. */
    release_spent(a, stage);
    finish_slots(a, stage);
    body.exits = args->out;
    for (;;) {
        GRUN_TRY(run_stages(e, &body, err));
        if (body.exited)
            return GRUN_OK;
        if (go_round(&body, args->out, err) != GRUN_OK)
            return grun_node_blame(stage->ops->node->origin, err);
        if (e->work >= SLOW_NS)
            grun_pace_keep(&e->pace, e->run->stop);
    }
}

static void run_test(activation *body, const grun_dynamic_args *args)
{
    body->exited = !grun_selector_way(GRUN_SELECT_TRUTH, args->in, 2);
    for (int i = 1; body->exited && i < args->inputs; i++)
        body->exits[i - 1] = grun_tensor_ref(&args->in[i]);
}

/* ---- Other ops */

/* A few numbers can ask for any amount of work, unless the op says otherwise. */
static double work_of(const grun_op *op, const grun_dynamic_args *args)
{
    if (op->traits & (GRUN_OP_VIEW | GRUN_OP_SHAPE_ONLY | GRUN_OP_SEES_DEAD))
        return BRIEF_OP_NS;
    if (!(op->traits & GRUN_OP_BRIEF))
        return SLOW_NS;
    double work = BRIEF_OP_NS;
    for (int i = 0; i < args->inputs; i++)
        work += (double)grun_tensor_held_bytes(&args->in[i]) * BYTE_NS;
    return work;
}

static grun_status run_op(execution *e, const grun_ir_node *node, const grun_dynamic_args *args,
                          grun_error *err)
{
    grun_trace *trace = e->run->trace;
    int64_t began_ns = trace ? grun_now_ns() : 0;
    if (grun_op_eval(node->op, args, err) != GRUN_OK)
        return grun_node_blame(node->origin, err);
    if (!trace || grun_trace_add(trace, node, began_ns, grun_now_ns(), err) == GRUN_OK)
        return GRUN_OK;
    grun_tensors_clear(args->out, (size_t)args->outputs);
    return err->status;
}

static grun_status run_unplanned(execution *e, activation *a, const grun_stage *stage,
                                 grun_error *err)
{
    const grun_stage_op *op = stage->ops;
    const grun_ir_node *node = op->node;
    grun_tensor few[12];
    size_t count = (size_t)node->inputs + node->outputs;
    GRUN_AUTO_FREE grun_tensor *many =
        count > GRUN_COUNT(few) ? grun_alloc(count, sizeof *many) : NULL;
    grun_tensor *in = count > GRUN_COUNT(few) ? many : few;
    if (!in)
        return grun_no_memory(err, "operands");
    grun_tensor *out = in + node->inputs;
    for (int i = 0; i < node->inputs; i++)
        in[i] = value_of(a, node->in[i]);
    for (int i = 0; i < node->outputs; i++)
        out[i] = (grun_tensor){ 0 };

    grun_dynamic_args args = { node->attrs, node->inputs, node->outputs, in,
                               out,         e->run->stop, e->host,       stage->spent };
    expect_work(e, work_of(node->op, &args));
    if (node->op == &grun_op_test)
        run_test(a, &args);
    else
        GRUN_TRY(stage->body ? run_loop(e, a, stage, &args, err) : run_op(e, node, &args, err));
    for (int i = 0; i < node->outputs; i++) {
        int slot = stage->locals[op->first_out + i].slot;
        if (slot == GRUN_NO_SLOT)
            grun_tensor_clear(&out[i]);
        else
            a->slots[slot] = out[i];
    }
    release_spent(a, stage);
    return GRUN_OK;
}

/* ---- Programs */

/* Guards keep dead values from the ops that cannot take them, but a function can return one. */
static grun_status expect_live(const activation *a, const grun_stage *stage, grun_error *err)
{
    const grun_ir_node *node = stage->ops->node;
    for (int i = 0; i < stage->import_count && !(node->op->traits & GRUN_OP_SEES_DEAD); i++) {
        if (!a->slots[stage->locals[stage->imports[i]].slot].dtype) {
            grun_error_set(err, GRUN_INVALID_ARGUMENT, "an input " IS_DEAD);
            return grun_node_blame(node->origin, err);
        }
    }
    return GRUN_OK;
}

static grun_status run_stages(execution *e, activation *a, grun_error *err)
{
    const grun_program *program = a->program;
    for (int i = 0; i < program->stage_count && !a->exited; i++) {
        grun_stage *stage = &program->stages[i];
        if (stage->guard == GRUN_NO_SLOT || a->slots[stage->guard].dtype) {
            GRUN_TRY(grun_stop_check(e->run->stop, err));
            GRUN_TRY(expect_live(a, stage, err));
            GRUN_TRY(stage->planned ? run_planned(e, a, stage, err)
                                    : run_unplanned(e, a, stage, err));
        }
        finish_slots(a, stage);
    }
    return GRUN_OK;
}

static grun_status take_results(const activation *a, const grun_run *run, grun_tensor *results,
                                grun_error *err)
{
    grun_value *const *values = a->program->ir->results.items;
    for (size_t i = 0; i < run->fetch_count - run->carry.fetches; i++) {
        if (values[i] && !value_of(a, values[i]).dtype)
            return grun_invalid(err, "fetch \"%.400s\" " IS_DEAD,
                                run->function ? run->function : run->fetches[i]);
    }
    for (size_t i = 0; i < run->fetch_count; i++) {
        results[i] = values[i] ? value_of(a, values[i]) : (grun_tensor){ 0 };
        grun_buffer_ref(results[i].buffer);
    }
    return GRUN_OK;
}

/* A feed keeps any room that it has only if it grows. */
static grun_status take_feeds(execution *e, activation *a, grun_error *err)
{
    const grun_program *program = a->program;
    const grun_run *run = e->run;
    for (size_t i = 0; i < run->feed_count; i++) {
        GRUN_TRY(grun_feed_check(&run->feeds[i], &program->ir->feeds.items[i]->fact.shape, err));
        a->slots[i] = grun_tensor_ref(&run->feeds[i].value);
        if (grun_room_axis(&a->slots[i]) && !program->grows[i]) {
            expect_work(e, (double)grun_tensor_bytes(&a->slots[i]) * BYTE_NS);
            GRUN_TRY(grun_room_close(&a->slots[i], err));
        }
    }
    return GRUN_OK;
}

grun_status grun_execute(const grun_program *program, const grun_run *run, const grun_host *host,
                         grun_tensor *results, bool *unplannable, grun_error *err)
{
    GRUN_SCOPED(execution) e = { run, host };
    GRUN_SCOPED(activation) a = { 0 };
    GRUN_TRY(activation_init(&a, program, err));
    GRUN_TRY(take_feeds(&e, &a, err));
    grun_status status = run_stages(&e, &a, err);
    *unplannable = e.unplannable;
    return status == GRUN_OK ? take_results(&a, run, results, err) : status;
}
