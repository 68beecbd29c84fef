/* Every field and constant of the version 1 headers. This file is compiled against the frozen copy
 * and against the current headers, and the test compares the two tables. */
#include "tests/abi/layout.h"

#include <ctrain/base.h>
#include <ctrain/checkpoint.h>
#include <ctrain/comm.h>
#include <ctrain/data.h>
#include <ctrain/device.h>
#include <ctrain/kernels.h>
#include <ctrain/log.h>
#include <ctrain/model.h>
#include <ctrain/plan.h>
#include <ctrain/plugin.h>
#include <ctrain/schedule.h>
#include <ctrain/seams.h>
#include <ctrain/storage.h>
#include <ctrain/strategy.h>

#define F(field) {NAME(TYPE) "." #field, offsetof(TYPE, field), sizeof(((TYPE *)0)->field)},
#define FROZEN {NAME(TYPE), 0, sizeof(TYPE)},
#define V(value) {#value, value},
#define NAME(type) QUOTE(type)
#define QUOTE(type) #type

/* clang-format off */
const abi_fact FACTS[] = {
#define TYPE ct_figure
    FROZEN F(text)
#undef TYPE
#define TYPE ct_range
    FROZEN F(first) F(count)
#undef TYPE
#define TYPE ct_box
    FROZEN F(rows) F(columns)
#undef TYPE
    V(CT_OK) V(CT_FAILED) V(CT_INVALID) V(CT_NOT_FOUND) V(CT_ABORTED) V(CT_F32) V(CT_BF16)
    V(CT_F16) V(CT_F64) V(CT_E4M3) V(CT_E5M2) V(CT_I32) V(CT_I64) V(CT_U8)
#define TYPE ct_piece
    FROZEN F(name) F(state) F(dtype) F(dimensions) F(rows) F(columns) F(box) F(range)
#undef TYPE
#define TYPE ct_foreign_info
    F(size) F(step) F(tokens) F(layout)
#undef TYPE
#define TYPE ct_save
    F(size) F(options) F(plan) F(weight_dtype) F(moment_dtype) F(states) F(model_config)
    F(pieces) F(piece_count)
#undef TYPE
#define TYPE ct_checkpoint_ops
    F(size) F(version) F(probe) F(open) F(read) F(close) F(assign) F(write)
#undef TYPE
    V(CT_WEIGHT) V(CT_FIRST_MOMENT) V(CT_SECOND_MOMENT)
#define TYPE ct_transfer
    FROZEN F(kind) F(dtype) F(from) F(to) F(count) F(reduction) F(peer)
#undef TYPE
#define TYPE ct_comm_setup
    F(size) F(rank) F(ranks) F(local_rank) F(local_ranks) F(job) F(host) F(port) F(share_device)
    F(timeout) F(device)
#undef TYPE
#define TYPE ct_comm_ops
    F(size) F(open) F(close) F(split) F(transfer) F(abort) F(poll) F(set_timeout)
    F(set_activity)
#undef TYPE
    V(CT_ALL_REDUCE) V(CT_ALL_GATHER) V(CT_REDUCE_SCATTER) V(CT_BROADCAST) V(CT_ALL_TO_ALL)
    V(CT_SEND) V(CT_RECEIVE) V(CT_SUM) V(CT_MAX) V(CT_MIN)
#define TYPE ct_data_setup
    F(size) F(sequence) F(vocabulary) F(model) F(output) F(validation)
#undef TYPE
#define TYPE ct_data_info
    F(size) F(samples) F(description) F(tokenizer)
#undef TYPE
#define TYPE ct_sample
    F(size) F(inputs) F(targets) F(restarts)
#undef TYPE
#define TYPE ct_data_ops
    F(size) F(open) F(close) F(read) F(measure)
#undef TYPE
#define TYPE ct_device_setup
    F(size) F(local_rank) F(local_ranks) F(share) F(deterministic)
#undef TYPE
#define TYPE ct_device_info
    F(size) F(description) F(comm) F(memory_bytes) F(peak_flops) F(host_memory) F(fp8)
#undef TYPE
#define TYPE ct_workload
    F(size) F(dtype) F(rows) F(sequence) F(hidden) F(heads) F(kv_heads) F(head_size)
    F(accumulates_attention) F(deterministic)
#undef TYPE
#define TYPE ct_device_ops
    F(size) F(precision) F(row_multiple) F(logits_bytes) F(workspace_bytes) F(open) F(close)
    F(prepare) F(allocate) F(release) F(stream_create) F(stream_destroy) F(stream_poll)
    F(stream_finish) F(event_create) F(event_destroy) F(event_record) F(event_wait)
    F(event_seconds) F(copy) F(zero) F(call) F(mark) F(gemm) F(combine) F(column_sum) F(embed)
    F(embed_backward) F(norm) F(norm_backward) F(rope) F(swiglu) F(swiglu_backward) F(attention)
    F(attention_backward) F(loss) F(sum_squares) F(adamw) F(quantize)
#undef TYPE
#define TYPE ct_matrix
    FROZEN F(data) F(rows) F(columns) F(stride) F(dtype)
#undef TYPE
#define TYPE ct_gemm_args
    F(size) F(a) F(b) F(transpose_a) F(transpose_b) F(out) F(addend) F(bias) F(scale) F(a_scale)
    F(b_scale)
#undef TYPE
#define TYPE ct_combine_args
    F(size) F(x) F(addend) F(out) F(scale)
#undef TYPE
#define TYPE ct_column_sum_args
    F(size) F(x) F(gradient) F(scale)
#undef TYPE
#define TYPE ct_quantize_args
    F(size) F(x) F(out) F(transposed) F(largest) F(scale)
#undef TYPE
#define TYPE ct_embed_args
    F(size) F(table) F(x) F(tokens) F(first_token) F(frozen_token) F(scale)
#undef TYPE
#define TYPE ct_norm_args
    F(size) F(x) F(weight) F(out) F(branch) F(sum) F(inverse_rms) F(epsilon) F(largest)
#undef TYPE
#define TYPE ct_norm_backward_args
    F(size) F(x) F(weight) F(d_out) F(inverse_rms) F(d_residual) F(d_x) F(d_weight)
#undef TYPE
#define TYPE ct_rope_args
    F(size) F(x) F(table) F(positions) F(inverse)
#undef TYPE
#define TYPE ct_swiglu_args
    F(size) F(gate_up) F(out) F(largest)
#undef TYPE
#define TYPE ct_segment
    FROZEN F(query_row) F(query_count) F(query_position) F(key_row) F(key_count) F(key_position)
#undef TYPE
#define TYPE ct_attention_args
    F(size) F(q) F(out) F(k) F(v) F(log_sum_exp) F(segments) F(segment_count) F(head_size)
    F(window) F(scale) F(accumulate) F(d_out) F(d_q) F(d_k) F(d_v)
#undef TYPE
#define TYPE ct_loss_args
    F(size) F(logits) F(targets) F(first_token) F(steps) F(statistics) F(parts)
    F(gradient_scale) F(total)
#undef TYPE
#define TYPE ct_sum_squares_args
    F(size) F(x) F(dtype) F(count) F(total)
#undef TYPE
#define TYPE ct_adamw_args
    F(size) F(count) F(dtype) F(master) F(first_moment) F(second_moment) F(gradient) F(rounded)
    F(rate) F(beta1) F(beta2) F(epsilon) F(decay) F(gradient_scale) F(step) F(seed)
#undef TYPE
    V(CT_LOSS_MEASURE) V(CT_LOSS_SCORE) V(CT_LOSS_GRADIENT)
#define TYPE ct_metric
    FROZEN F(name) F(value) F(whole)
#undef TYPE
#define TYPE ct_setting
    FROZEN F(section) F(key) F(value)
#undef TYPE
#define TYPE ct_log_setup
    F(size) F(output) F(run) F(step) F(settings) F(setting_count)
#undef TYPE
#define TYPE ct_log_ops
    F(size) F(open) F(write) F(close)
#undef TYPE
#define TYPE ct_pass
    F(size) F(unit) F(batch) F(input) F(output) F(d_output) F(d_input) F(saved) F(backward)
    F(training) F(gradient_scale) F(loss)
#undef TYPE
#define TYPE ct_model_ops
    F(size) F(open) F(close) F(config) F(identity) F(declare) F(reserve) F(start) F(forward)
    F(backward) F(advise) F(ignores)
#undef TYPE
#define TYPE ct_axis
    F(size) F(name) F(index) F(ranks) F(place) F(stride) F(splits_tokens) F(uneven)
    F(sent_bytes) F(transfers) F(exposed_bytes)
#undef TYPE
#define TYPE ct_slice
    FROZEN F(first) F(count) F(stride)
#undef TYPE
#define TYPE ct_ranks
    FROZEN F(axes)
#undef TYPE
#define TYPE ct_parameter
    F(size) F(name) F(dimensions) F(rows) F(columns) F(row_role) F(column_role) F(source)
    F(joined) F(mean) F(deviation) F(zero_row) F(index) F(local) F(home) F(box) F(owned)
    F(duplicated) F(partial) F(weight) F(gradient) F(owned_weight) F(owned_gradient)
#undef TYPE
#define TYPE ct_unit
    F(size) F(index) F(name) F(parameters) F(parameter_count) F(flops) F(defers_weights)
    F(chunk) F(saved_bytes) F(backward_bytes)
#undef TYPE
#define TYPE ct_plan
    F(size) F(rank) F(ranks) F(axes) F(axis_count) F(dtype) F(state_dtype) F(fp8) F(recompute)
    F(training) F(sequence) F(hidden) F(vocabulary) F(heads) F(kv_heads) F(head_size) F(units)
    F(unit_count) F(parameters) F(parameter_count) F(chunk_count) F(sample_parts) F(sample_part)
    F(micro_batches) F(token_rows) F(row_multiple) F(position_parts) F(residual_parts)
    F(resident_weights) F(resident_gradients) F(idle_share) F(workload) F(device) F(stream)
#undef TYPE
    V(CT_ROLE_NONE) V(CT_ROLE_HIDDEN) V(CT_ROLE_HEADS) V(CT_ROLE_KV_HEADS) V(CT_ROLE_FFN)
    V(CT_ROLE_VOCABULARY) V(CT_FROM_TOKEN_ROWS) V(CT_FROM_RESIDUAL_ROWS) V(CT_FROM_HEADS)
    V(CT_RECOMPUTE_NONE) V(CT_RECOMPUTE_SELECTIVE) V(CT_RECOMPUTE_FULL) V(CT_MEMORY_WEIGHTS)
    V(CT_MEMORY_GRADIENTS) V(CT_MEMORY_OPTIMIZER) V(CT_MEMORY_ACTIVATIONS) V(CT_MEMORY_SCRATCH)
#define TYPE ct_option
    FROZEN F(name) F(type) F(fallback) F(help) F(low) F(high) F(choices) F(reserved)
#undef TYPE
#define TYPE ct_plugin
    F(size) F(kind) F(name) F(version) F(summary) F(options) F(ops)
#undef TYPE
    V(CT_KIND_MODEL) V(CT_KIND_DEVICE) V(CT_KIND_COMM) V(CT_KIND_STRATEGY) V(CT_KIND_SCHEDULE)
    V(CT_KIND_CHECKPOINT) V(CT_KIND_DATA) V(CT_KIND_STORAGE) V(CT_KIND_LOG) V(CT_OPTION_BOOL)
    V(CT_OPTION_INT) V(CT_OPTION_REAL) V(CT_OPTION_BYTES) V(CT_OPTION_SECONDS) V(CT_OPTION_TEXT)
    V(CT_OPTION_CHOICE) V(CT_OPTION_PATH) V(CT_OPTION_PLUGIN)
#define TYPE ct_action
    FROZEN F(kind) F(chunk) F(micro_batch) F(peer)
#undef TYPE
#define TYPE ct_pipeline
    F(size) F(stages) F(chunks) F(micro_batches)
#undef TYPE
#define TYPE ct_schedule_ops
    F(size) F(order) F(place) F(default_chunks)
#undef TYPE
    V(CT_FORWARD) V(CT_BACKWARD) V(CT_BACKWARD_INPUT) V(CT_BACKWARD_WEIGHT) V(CT_SEND_OUTPUT)
    V(CT_RECEIVE_INPUT) V(CT_SEND_GRADIENT) V(CT_RECEIVE_GRADIENT)
#define TYPE ct_span
    FROZEN F(document) F(position) F(count)
#undef TYPE
#define TYPE ct_batch
    F(size) F(documents) F(document_count) F(spans) F(span_count) F(token_rows) F(residual_rows)
    F(segments) F(segment_count) F(tokens) F(targets) F(positions)
#undef TYPE
#define TYPE ct_linear
    F(size) F(x) F(weight) F(y) F(bias) F(addend) F(scale) F(largest) F(parts) F(d_y) F(d_x)
    F(d_weight) F(d_bias)
#undef TYPE
#define TYPE ct_attend
    F(size) F(args) F(batch) F(unit) F(saved)
#undef TYPE
#define TYPE ct_head
    F(size) F(x) F(weight) F(first_token) F(targets) F(logit_scale) F(gradient_scale) F(total)
    F(d_x) F(d_weight)
#undef TYPE
#define TYPE ct_seam_ops
    F(size) F(map_tokens) F(embed) F(embed_backward) F(fan_out) F(fan_out_backward) F(fan_in)
    F(fan_in_backward) F(attend) F(attend_backward) F(head) F(loss)
#undef TYPE
    V(CT_INPUT_GRADIENT) V(CT_WEIGHT_GRADIENT) V(CT_BOTH_GRADIENTS)
#define TYPE ct_storage_ops
    F(size) F(open) F(close) F(open_reader) F(read) F(close_reader) F(list) F(local_path)
    F(create) F(append) F(commit) F(discard) F(remove) F(free_bytes) F(evict)
#undef TYPE
#define TYPE ct_strategy_ops
    F(size) F(distance) F(always) F(open) F(close) F(edit) F(reserve) F(start) F(describe)
#undef TYPE
#define TYPE ct_store_ops
    F(size) F(prefetch) F(acquire) F(release) F(gradient_ready) F(finish) F(publish)
#undef TYPE
#define TYPE ct_table
    F(size) F(training) F(micro_batches) F(actions) F(action_count)
#undef TYPE
    V(CT_PHASE_PLACEMENT) V(CT_PHASE_SAMPLES) V(CT_PHASE_POSITIONS) V(CT_PHASE_WIDTH)
    V(CT_PHASE_STORAGE) V(CT_PHASE_SCHEDULE) V(CT_NEEDS_WEIGHTS) V(CT_NEEDS_GRADIENTS)
    V(CT_ABI_VERSION) V(CT_MAX_AXES) V(CT_NO_TARGET)
    {0}};
/* clang-format on */
