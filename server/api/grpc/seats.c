/* Among several principals, each may have half of the seats and half of the standing room. */
#include "server/api/grpc/seats.h"

#include <grpc/support/alloc.h>
#include <string.h>

#include "common/map.h"
#include "server/runtime/principals/quotas.h"

#define MOST_STANDING_FOR_A_CONNECTION 16

static int share_of(int count)
{
    return grun_quotas_are_shared() ? (count + 1) / 2 : count;
}

static uint64_t connection_of(grpc_call *call)
{
    char *peer = grpc_call_get_peer(call);
    uint64_t hash = grun_hash(peer, strlen(peer));
    gpr_free(peer);
    return hash;
}

static bool may_stand(const grun_seats *seats, const grun_seat *seat)
{
    int all = 0, of_principal = 0, of_connection = 0;
    for (grun_seat *each = LIST_FIRST(&seats->standing); each; each = LIST_NEXT(each, peers)) {
        all++;
        of_principal += each->principal == seat->principal;
        of_connection += each->principal == seat->principal && each->connection == seat->connection;
    }
    return all < GRUN_MAX_STANDING && of_principal < share_of(GRUN_MAX_STANDING) &&
           of_connection < MOST_STANDING_FOR_A_CONNECTION;
}

void grun_seat_take(grun_seats *seats, grun_principal principal, grpc_call *call, grun_seat *seat)
{
    *seat = (grun_seat){ .principal = principal };
    pthread_mutex_lock(&seats->lock);
    if (seats->taken < seats->count && seats->taken_by[principal] < share_of(seats->count)) {
        seat->kind = GRUN_SEATED;
        seats->taken++;
        seats->taken_by[principal]++;
    } else {
        seat->connection = connection_of(call);
        if (may_stand(seats, seat)) {
            seat->kind = GRUN_STANDING;
            LIST_INSERT_HEAD(&seats->standing, seat, peers);
        }
    }
    pthread_mutex_unlock(&seats->lock);
}

void grun_seat_leave(grun_seats *seats, grun_seat *seat)
{
    if (seat->kind == GRUN_NO_PLACE)
        return;
    pthread_mutex_lock(&seats->lock);
    if (seat->kind == GRUN_STANDING) {
        LIST_REMOVE(seat, peers);
    } else {
        seats->taken--;
        seats->taken_by[seat->principal]--;
    }
    pthread_mutex_unlock(&seats->lock);
    seat->kind = GRUN_NO_PLACE;
}

void grun_seats_explain(const grun_seats *seats, grun_error *err)
{
    grun_error_set(err, GRUN_RESOURCE_EXHAUSTED,
                   "no thread is free for a long call (the limit is %d at once", seats->count);
    if (grun_quotas_are_shared())
        grun_error_append(err, ", and %d for one principal", share_of(seats->count));
    grun_error_append(err, ")");
}
