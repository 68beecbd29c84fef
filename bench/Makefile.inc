EXTRA_DIST += bench/batch bench/chats.py bench/checkpoint bench/cpu bench/dp-scaling bench/dpo \
	bench/dpo_trl.py bench/experts bench/delta bench/pretraining.py \
	bench/pretraining_torch.py bench/finetune bench/muon \
	bench/finetune_torch.py bench/gpu bench/gpu_children.py \
	bench/gpu_runs.py bench/gpu_torch.py bench/iobench bench/kept bench/models bench/packing bench/parameters \
	bench/pipeline-idle bench/planner bench/runs.py bench/tokenizer.py \
	bench/torch_baseline.py

noinst_LTLIBRARIES += bench/sleeper.la
bench_sleeper_la_SOURCES = bench/sleeper.c
bench_sleeper_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
bench_sleeper_la_LIBADD = $(LIBCTRAIN)
