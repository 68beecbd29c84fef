EXTRA_DIST += bench/checkpoint bench/packing bench/planner bench/runs.py
