"""Every threshold of the diagnosis, with its reason. A name ends in its unit; a share is a fraction of 1."""

from feedbench.engine.system.time_scale import SECOND
from feedbench.workloads.units import KIB, MIB

# Stalls

# How long our own ranks, and a watched job, may make no progress. Slow storage still answers well within these.
STALL_S, WATCHED_STALL_S = 8 * SECOND, 10 * SECOND
# A lower --quiet-limit shortens that, but a few ticks are needed to see anything.
LEAST_WATCHED_STALL_S = 3 * SECOND
# Imports from a shared file system, and MPI's start on many hosts, are slow and silent.
START_UP_S = 60
# So is an fsync of gigabytes.
FLUSH_S = 120 * SECOND
# A rank is meant to be silent through one step.
GRACE_STEPS = 3
# A longer pause is remembered, because two of them are the job's habit.
LONG_GAP_S = 2 * SECOND
# Stacks are asked for this long before a finding is due, so that it names the right rank at once.
STACKS_HEAD_START_S = 4 * SECOND
# In a run that has stalled, a request or a stop of this age is the reason. A shorter stop may be a profiler's.
SUSPECT_S = 2 * SECOND
# A process that uses this much is working or spinning, and not waiting.
BUSY_CORES = 0.5
# A busy rank that reads more than this is decoding. One that reads less only polls.
DECODING_BYTES_PER_S = 1000
# Reads below this share of the demand, or of a watched job's own best, are a trickle and not progress.
TRICKLE_SHARE = 0.01
# A host's ssh sessions, daemons and logs, and our own journal, stay below these.
NETWORK_NOISE_BYTES_PER_S, DISK_NOISE_BYTES_PER_S = 64 * KIB, 2 * MIB
# The samples of a host that has been silent for this long would mislead. At a run's end, it is called lost sooner.
BLIND_S, LOST_AT_THE_END_S = 2 * SECOND, 3 * SECOND

# A watched job's signs of life

# It has shown a rate once it has kept that up for this long.
SUSTAINED_TICKS = 10
# A busy job reads this much by importing and logging, and an idle rank by polling a lock file.
BUSY_TRICKLE_BYTES_PER_S, POLLING_BYTES_PER_S = 256 * KIB, KIB
# Heartbeats, metrics and a bar's animation stay below this.
CHATTER_BYTES_PER_S = 16 * KIB

# A watched job's pace

# This many stack samples decide where a rank's time goes.
DECIDING_SAMPLES = 12
# The shares of two ranks' samples have to differ by this much. With 12 samples, chance does that once in 10,000 times.
APART_SHARE = 0.75
# A smaller difference is worth more samples.
SUSPICIOUS_SHARE = 0.6
# A job is far below its usual rate when it takes this many times as long.
SLOWER_TIMES = 3
# The intervals that make a usual rate. Without steps, imports and loading could pass for it, so more are needed.
LEAST_USUAL_INTERVALS, LEAST_USUAL_READ_INTERVALS = 4, 15
# The slow intervals that raise a suspicion; and those, with their time, that make a slowdown.
SUSPICIOUS_INTERVALS, SLOW_INTERVALS, SLOW_S = 2, 4, 10 * SECOND
# A slowdown waits this long for the stack samples that may show one rank to be its cause.
SAMPLING_PATIENCE_S = 30 * SECOND

# The pace of our own ranks

# It is judged on the latest ticks, once the run has been steady for this long.
RECENT_TICKS, LEAST_STEADY_S = 9, 5 * SECOND
# A run with metric.au=0 passes whatever happens, but has not kept up for that.
USUAL_TARGET_PERCENT = 90
# In fewer steps, any rank may be the last by chance.
COMPARED_STEPS = 4
# A rank has slow reads of its own only if they take this many times as long as the others'.
SLOWER_REQUESTS_TIMES = 2
# Some ranks stand out if they lose this many times as much time as the others.
STANDS_OUT_TIMES = 3
# They hold the others up if those spend this share of their lost time in the sync.
HELD_UP_SHARE = 0.6
# The rules' dataset of five times the memory lets this much come from memory.
MOST_CACHED_PERCENT = 20

# Limits

# The scheduler never fills a host's CPUs entirely.
CPUS_FULL_SHARE = 0.85
# On a full host, the CPU is the limit only if moving the data takes this share of it. Otherwise other work fills it.
PATH_SHARE = 0.3
# Requests that need a CPU for this share of their time do not wait for the storage. On a full host, less is enough.
REQUEST_CPU_SHARE, REQUEST_CPU_WHEN_FULL_SHARE = 0.5, 0.3
# Python runs on one core at a time, and passes through the kernel for the rest of it.
INTERPRETER_CORES = 0.6
# Opens are the limit if they take most of the time in requests, and worth a word if they take a good part.
OPENS_SHARE, OPENS_WORTH_TELLING_SHARE = 0.6, 0.2
# A silence is an outage if it lasts this long, and as long as this many usual requests one after another.
SHORTEST_OUTAGE_S, OUTAGE_REQUESTS = 2, 5
# A shorter outage is the limit only if the target was met, or would have been without it.
OUTAGE_SHARE = 0.1
# So few reads that reach the storage say nothing of it.
ALL_CACHED_PERCENT = 95
# Headers take up to a tenth of a link. One that carries more than its stated speed does not have that speed.
LINK_FULL_PERCENT, LINK_TOO_FULL_PERCENT = 85, 105
# Links carry a host's requests if their traffic is between these multiples of the requests' bytes.
CARRIES_TIMES = 0.8, 1.4

# Experiments

# A step in depth or in request size shows something only if it is by this factor.
STEP_TIMES = 1.8
# Past the first gain the rate still follows the depth, and below the second it has stopped.
GROWING_TIMES, LEVEL_TIMES = 1.4, 1.15
# One rate is above another by more than the noise if it is this many times as high.
CLEARLY_TIMES = 1.25
# A shorter run may owe its rate to the burst that a rate limiter allows.
LEAST_EXPERIMENT_S = 1

# Memory, space and caches

# Imports, buffers and a dataset that is being loaded all climb for a while and then stop. So the younger a climb is,
# the nearer the limit has to be. Each pair is a climb's age in ticks, and the most seconds that may be left.
YOUNG_CLIMBS = ((3, 12), (10, 20), (30, 60))
# In points of the trend: how long a climb has to last across steps, and without any, to be told a day ahead.
TREND_EVERY_S, LASTING_WITH_STEPS_POINTS, LASTING_POINTS, HORIZON_S = 10 * SECOND, 6, 24, 24 * 3600
# An allocator's arenas grow by less.
LEAST_GROWTH_BYTES = 24 * MIB
# With less time left, somebody has to act at once.
URGENT_S = 300
# A file system with less is full for any writer.
FULL_BYTES = MIB
# Without a plan we cannot know when a job's writing ends, so only a near end of space counts.
FILLING_S, FILLING_TICKS = 45, 7
# litdata fetches a few shards before it evicts.
CACHE_SLACK_TIMES = 1.25

# Findings

# Numbers alone are worth an update less and less often as a finding ages.
UPDATE_S, SLOWEST_UPDATE_S = 5 * SECOND, 60 * SECOND
# How long a cause must be gone, so that one near its limit does not flicker.
CRITICAL_PATIENCE_TICKS, PATIENCE_TICKS = 2, 6
