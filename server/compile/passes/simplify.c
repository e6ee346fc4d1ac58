/* The order of the passes. */
#include "server/compile/control.h"
#include "server/compile/passes/passes.h"

static void simplify(grun_ir *ir);

/* What folding has made constant outside a loop becomes a constant within it. */
static void simplify_body(grun_ir *ir, grun_ir_node *node, void *context)
{
    (void)context;
    grun_ir *body = grun_loop_body(node);
    if (!body)
        return;
    for (int i = body->varying; i < node->inputs; i++) {
        grun_tensor known = grun_fact_view(&node->in[i]->fact);
        if (known.buffer)
            grun_ir_replace(body, body->feeds.items[i], grun_ir_constant(body, &known));
    }
    simplify(body);
    ir->status = grun_ir_status(body, &ir->error);
}

static void simplify_bodies(grun_ir *ir)
{
    grun_ir_rewrite(ir, simplify_body, NULL);
}

static void simplify(grun_ir *ir)
{
    static void (*const passes[])(grun_ir *) = {
        grun_ir_sweep,
        /* Before folding would copy tied weights to transpose them. */
        grun_absorb_swaps,
        grun_flip_filters,
        grun_fold_constants,
        grun_keep_bytes,
        simplify_bodies,
        grun_drop_identities,
        grun_unwrap_swaps,
        grun_fuse_group_norms,
        grun_cancel_transposes,
        grun_absorb_swaps,
        grun_share_subexpressions,
        grun_fuse_norms,
        grun_absorb_padding,
        grun_advance_averages, /* before a convolution has an epilogue */
        grun_fuse_softmax,
        grun_fuse_rotary,
        grun_fuse_attention,
        grun_share_heads,
        grun_spare_measured,
        grun_fuse_activations,
        grun_narrow_to_ends,
        grun_join_transposes,
        grun_spare_measured,
        grun_scale_sums,
        grun_fuse_epilogues,
        grun_spare_measured,
        grun_requantise,
        grun_absorb_padding, /* that a requantisation hid */
        grun_postpone_broadcasts,
        grun_absorb_terms,
        /* Last, since no other pass looks inside a map. */
        grun_fuse_maps,
        grun_ir_sweep,
    };
    for (size_t i = 0; i < GRUN_COUNT(passes) && ir->status == GRUN_OK; i++)
        passes[i](ir);
}

grun_status grun_simplify(grun_ir *ir, const grun_ir *stale, grun_error *err)
{
    grun_fold_variables(ir, stale);
    simplify(ir);
    return grun_ir_status(ir, err);
}
