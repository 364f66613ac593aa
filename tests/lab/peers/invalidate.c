// A peer on plain verbs that has its key invalidated, and then invalidates the other side's.
//
//   invalidate HOST PORT retry|wait
//
// With `retry` it then reads through the old key, and exits 0 only if that fails.
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "line %d: %s does not hold (%m)\n", __LINE__, #condition); \
            exit(1); \
        } \
    } while (0)

struct range { uint64_t address, key; };

static struct rdma_cm_id *id;
static struct { struct range ours, theirs; char bytes[8]; } local;
static char lent[8];

static enum ibv_wc_status run(struct ibv_send_wr request) {
    struct ibv_send_wr *bad;
    struct ibv_wc done;
    request.send_flags = IBV_SEND_SIGNALED;
    REQUIRE(ibv_post_send(id->qp, &request, &bad) == 0);
    REQUIRE(rdma_get_send_comp(id, &done) == 1);
    return done.status;
}

static enum ibv_wc_status move(enum ibv_wr_opcode opcode, struct ibv_mr *region, void *bytes, uint32_t length) {
    struct ibv_sge segment = { (uintptr_t)bytes, length, region->lkey };
    return run((struct ibv_send_wr){
        .opcode = opcode, .sg_list = &segment, .num_sge = 1,
        .invalidate_rkey = local.theirs.key, .wr.rdma = { local.theirs.address, local.theirs.key },
    });
}

int main(int count, char **arguments) {
    struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *server;
    struct ibv_qp_init_attr shape = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
    struct rdma_conn_param terms = { .initiator_depth = 1, .responder_resources = 1, .retry_count = 6, .rnr_retry_count = 7 };
    struct ibv_wc arrived;
    REQUIRE(count == 4);
    REQUIRE(rdma_getaddrinfo(arguments[1], arguments[2], &hints, &server) == 0);
    REQUIRE(rdma_create_ep(&id, server, NULL, &shape) == 0);

    int windows = id->verbs->device->transport_type == IBV_TRANSPORT_IB;
    unsigned rights = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    struct ibv_mr *own = rdma_reg_write(id, &local, sizeof local);
    struct ibv_mr *open = ibv_reg_mr(id->pd, lent, sizeof lent, IBV_ACCESS_LOCAL_WRITE | (windows ? IBV_ACCESS_MW_BIND : rights));
    REQUIRE(own && open);
    REQUIRE(rdma_post_recv(id, NULL, &local.theirs, sizeof local.theirs, own) == 0);
    REQUIRE(rdma_post_recv(id, NULL, local.bytes, sizeof local.bytes, own) == 0);
    REQUIRE(rdma_connect(id, &terms) == 0);

    local.ours = (struct range){ (uintptr_t)lent, open->rkey };
    if (windows) {
        struct ibv_mw *window = ibv_alloc_mw(id->pd, IBV_MW_TYPE_2);
        REQUIRE(window);
        local.ours.key = ibv_inc_rkey(window->rkey);
        struct ibv_send_wr bind = {
            .opcode = IBV_WR_BIND_MW,
            .bind_mw = { window, local.ours.key, { open, (uintptr_t)lent, sizeof lent, rights } },
        };
        REQUIRE(run(bind) == IBV_WC_SUCCESS);
    }
    REQUIRE(move(IBV_WR_SEND, own, &local.ours, sizeof local.ours) == IBV_WC_SUCCESS);

    REQUIRE(rdma_get_recv_comp(id, &arrived) == 1 && arrived.status == IBV_WC_SUCCESS);
    // rxe gives the kernel's flag for an invalidation, which here is named for a checksum.
    REQUIRE(!windows || (arrived.wc_flags & (IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK) && arrived.invalidated_rkey == local.ours.key));
    REQUIRE(memcmp(lent, "verbatim", 8) == 0);

    memcpy(local.bytes, "plainly!", 8);
    REQUIRE(move(IBV_WR_RDMA_WRITE, own, local.bytes, 8) == IBV_WC_SUCCESS);
    REQUIRE(move(IBV_WR_SEND_WITH_INV, own, local.bytes, 8) == IBV_WC_SUCCESS);

    // The other side says when it has seen that.
    REQUIRE(rdma_get_recv_comp(id, &arrived) == 1 && arrived.status == IBV_WC_SUCCESS);
    if (strcmp(arguments[3], "retry") == 0)
        REQUIRE(move(IBV_WR_RDMA_READ, own, local.bytes, 8) != IBV_WC_SUCCESS);
    else
        getchar();
    return 0;
}
