#include "plugins/ckpt/gguf/gguf.h"

#include "lib/common/text.h"

enum { FORMAT_VERSION = 1 };

#define MODELFILE "Modelfile"

/* A Modelfile has no escapes: a value is the rest of its line, without the spaces at its end. */
static ct_status check_file_name(const char *name) {
    if (!strcasecmp(name, MODELFILE))
        return ct_fail(CT_INVALID,
                       "a GGUF file cannot be named %s, as Ollama's file goes beside it", name);
    for (const char *at = name; *at; at++)
        if (text_is_control(*at) || (*at == ' ' && !at[1]))
            return ct_fail(CT_INVALID,
                           "Ollama's " MODELFILE " cannot name a file that has a "
                           "control character or ends with a space; choose another name");
    return CT_OK;
}

static ct_status describe_parts(gguf_export *export) {
    CT_TRY(gguf_describe_model(export));
    gguf_put_u32(&export->header, "ctrain.format_version", FORMAT_VERSION);
    CT_TRY(gguf_describe_tensors(export));
    return gguf_describe_tokenizer(export);
}

/* Release the export even after a failure. */
static ct_status describe(const ct_save *save, gguf_export *export) {
    *export = (gguf_export){.save = save, .warnings = json_array()};
    if (!CT_HAS(save, file_name) || save->states != 1 || save->plan->ranks != 1)
        return ct_fail(CT_INVALID, "gguf is only for export; use `ctrain export`, or "
                                   "export = gguf in [checkpoint]");
    CT_TRY(check_file_name(save->file_name));
    text_add(&export->modelfile, "FROM ./");
    text_add(&export->modelfile, save->file_name);
    text_add(&export->modelfile, "\n");
    if (describe_parts(export) != CT_OK)
        return ct_fail(CT_INVALID, "cannot export gguf: %s; export hf instead", ct_error());
    return CT_OK;
}

static void release(gguf_export *export) {
    gguf_header_free(&export->header);
    for (int i = 0; i < export->factor_count; i++)
        free(export->factors[i].values);
    free(export->modelfile.bytes);
    json_decref(export->warnings);
}

static ct_status check(const ct_save *save) {
    gguf_export export;
    ct_status status = describe(save, &export);
    for (size_t i = 0; status == CT_OK && i < json_array_size(export.warnings); i++)
        ct_warn("gguf: %s", json_string_value(json_array_get(export.warnings, i)));
    release(&export);
    return status;
}

static ct_status write_model(const gguf_export *export) {
    text_buffer header = gguf_header_bytes(&export->header);
    CT_SCOPED char *start = header.bytes;
    int64_t bytes = ct_round_up(header.length, GGUF_ALIGNMENT) + export->header.data_bytes;
    ct_writer *writer;
    CT_TRY(ct_save_create(export->save, export->save->file_name, bytes, &writer));
    ct_status status = ct_writer_append(writer, start, header.length);
    if (status == CT_OK)
        status = gguf_write_tensors(export, header.length, writer);
    return ct_writer_finish(writer, status);
}

static ct_status write_modelfile(const gguf_export *export) {
    const text_buffer *text = &export->modelfile;
    ct_writer *writer;
    CT_TRY(ct_save_create(export->save, MODELFILE, text->length, &writer));
    return ct_writer_finish(writer, ct_writer_append(writer, text->bytes, text->length));
}

static ct_status write_files(const ct_save *save) {
    gguf_export export;
    ct_status status = describe(save, &export);
    if (status == CT_OK)
        status = write_model(&export);
    if (status == CT_OK)
        status = write_modelfile(&export);
    release(&export);
    return status;
}

static const char *const encodings[] = {"q8_0", NULL};

static const ct_checkpoint_ops ops = {
    .size = sizeof ops,
    .version = FORMAT_VERSION,
    .assign = gguf_assign,
    .write = write_files,
    .check = check,
    .encodings = encodings,
    .usual_type = "bf16",
    .main_file = "model.gguf",
};

CT_PLUGIN(.kind = CT_KIND_CHECKPOINT, .name = "gguf", .version = PACKAGE_VERSION,
          .summary = "One file for llama.cpp, with a Modelfile for Ollama; only for export",
          .ops = &ops)
