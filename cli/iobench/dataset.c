/* A trial's data: the configuration's if it is there, and otherwise generated. */
#include "cli/iobench/iobench.h"

#include "lib/common/text.h"
#include "lib/dataset/paths.h"
#include "lib/megatron/megatron.h"

#include <stdlib.h>
#include <string.h>

static bool plugin_is(const trial *t, const char *name) {
    return !strcmp(t->spec->data_plugin->name, name);
}

/* Where another plugin's data lies, only it knows. */
static bool has_paths(const trial *t) {
    return plugin_is(t, "tokens") || plugin_is(t, "text") || plugin_is(t, "sft") ||
           plugin_is(t, "preference");
}

/* What `data.path` names, with the prefixes of Megatron's files. */
static ct_status find_files(const trial *t, file_list *files) {
    static const char *const suffixes[] = {".bin", ".idx", "", ".off.idx"};
    path_list paths = {0};
    if (!has_paths(t) || !ct_option_given(t->spec->data, "path"))
        return CT_OK;
    ct_status status = path_list_read(t->spec->data, "path", &paths);
    for (int i = 0; i < paths.count * CT_COUNT(suffixes) && status == CT_OK; i++) {
        CT_SCOPED char *pattern = ct_format("%s%s", paths.entries[i / CT_COUNT(suffixes)].pattern,
                                            suffixes[i % CT_COUNT(suffixes)]);
        status = file_list_add(files, pattern);
        status = status == CT_NOT_FOUND ? CT_OK : status;
    }
    path_list_free(&paths);
    return status;
}

/* The bytes of a token in the format that this file is the mark of; 0 if it is none's. */
static int64_t token_bytes_of(const found_file *file) {
    enum { LLMC_16_BITS = 20240520, LLMC_32_BITS = 20240801 };
    char start[MEGATRON_HEADER_BYTES] = {0};
    megatron_header header;
    ct_reader *reader;
    int32_t magic;
    if (text_ends_with_any_case(file->url, ".off.idx") ||
        text_ends_with_any_case(file->url, ".sz.idx"))
        return 1;
    CT_SCOPED char *index = text_ends_with_any_case(file->url, ".bin")
                                ? ct_format("%.*s.idx", (int)strlen(file->url) - 4, file->url)
                                : NULL;
    if (ct_reader_open(index && file_exists(index, NULL) == CT_OK ? index : file->url, &reader))
        return 0;
    int64_t bytes = ct_reader_size(reader);
    ct_status status = ct_reader_read(reader, 0, start, ct_min(bytes, sizeof start));
    ct_reader_close(reader);
    if (status == CT_OK && megatron_header_parse(start, bytes, &header) == CT_OK)
        return token_type_size(header.type);
    memcpy(&magic, start, sizeof magic);
    return magic == LLMC_16_BITS ? 2 : magic == LLMC_32_BITS ? 4 : 0;
}

/* Random tokens never go to `data.path`, where a training run would take them for its own. */
static ct_status reopen_on(trial *t, const char *folder) {
    static const ct_option kept[] = {{"shuffle"}, {"max_samples"},   {"skip"},
                                     {"reader"},  {"document_mask"}, {0}};
    static const ct_option kept_for_tokens[] = {{"tokenizer"}, {0}};
    ct_config *config = ct_config_copy(t->spec->config);
    config_keep_keys(config, "data", kept, plugin_is(t, "tokens") ? kept_for_tokens : NULL);
    ct_options_put(ct_config_section(config, "data"), "path", folder, "iobench", ".");
    trial old = *t;
    ct_status status = trial_open(config, t);
    t->comm = old.comm;
    t->directory = old.directory;
    old.directory = NULL;
    trial_close(&old);
    return status == CT_OK ? ct_rank_plan(t->spec, t->played[t->comm->world.rank], &t->rank)
                           : status;
}

static ct_status prepare(trial *t, file_list *files) {
    CT_TRY(ct_comm_agree(t->comm, find_files(t, files)));
    int64_t found = files->count || !has_paths(t);
    CT_TRY(ct_host_reduce(t->comm, &found, 1, CT_MAX));
    if (!found) {
        CT_SCOPED char *folder = NULL;
        if (ct_option_given(t->spec->data, "path"))
            ct_warn("data.path = %s is not there, so random tokens stand in for it",
                    ct_option_text(t->spec->data, "path"));
        CT_TRY(dataset_generate(t, &folder));
        ct_status status = reopen_on(t, folder);
        CT_TRY(ct_comm_agree(t->comm, status == CT_OK ? find_files(t, files) : status));
    }
    for (int64_t i = 0; i < files->count && plugin_is(t, "tokens"); i++) {
        t->token_bytes = t->token_bytes ? t->token_bytes : token_bytes_of(&files->files[i]);
        /* A file that cannot be opened is the data plugin's to report. */
        ct_storage_evict(files->files[i].url);
    }
    if (!t->token_bytes)
        t->token_bytes = token_type_size(token_type_for(t->rank->plan->vocabulary));
    return ct_comm_agree(t->comm, CT_OK);
}

ct_status dataset_prepare(trial *t) {
    file_list files = {0};
    ct_status status = prepare(t, &files);
    file_list_free(&files);
    return status;
}
