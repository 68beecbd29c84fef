# Checks against other programs: PyTorch, transformers, llama.cpp, Ollama, TensorBoard and an S3 server.
INTEROP_CHECKS = real_model export families old_transformers torch_files
if WITH_TOKENIZER
INTEROP_CHECKS += tokenizer chat formats preference objectives added_tokens peft_adapters gguf recipes
endif
if WITH_CURL
INTEROP_CHECKS += hub_cache
if WITH_TOKENIZER
INTEROP_CHECKS += data_tables
endif
endif
if WITH_EXPAT
INTEROP_CHECKS += s3_training
endif
INTEROP_CHECKS += tensorboard_events wandb_offline
EXTRA_DIST += tests/interop

PHONY_TARGETS += check-interop
check-interop: all
	$(top_srcdir)/tests/interop/run $(INTEROP_CHECKS)
