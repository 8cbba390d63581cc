"""Jobs for a component that was built with a sanitizer. It is slow, so these are few and short."""

from jobs import ERROR_LINES, ERRORS, HABITS, MISMATCH_LINES, PROGRESS, REQUESTS, TYPES, on
from launch import Job
from outcome import all_roles, fell_back, forms_of, may_fall_back


def all_jobs(_launcher):
    yield on("shm", "sanitized-types", 2, f"counters sample_world {TYPES} protocol_edges")
    yield on("shm", "sanitized-requests", 3, f"{REQUESTS} {PROGRESS} {HABITS} outstanding=200 mixture=100",
             {"barrier_algorithm": "recursive_k_ing"}, proofs=(all_roles("shm"),))
    yield on("shm", "sanitized-threads", 2, "--threads=multiple threads_at_once=100 freed_objects",
             {"progress": "thread"})
    yield on("shm", "sanitized-mismatches", 2, "mismatches_return mismatch_calls_handler",
             proofs=MISMATCH_LINES)
    yield on("pml", "sanitized-errors", 5, ERRORS, proofs=ERROR_LINES)
    yield Job("nodes/sanitized", (2, 1), "sample_world derived_types intercommunicator", over="shm ucx",
              proofs=(*(fell_back(name, "intercommunicator") for name in (*forms_of("allreduce"), "barrier")),
                      may_fall_back("allgatherv", "intercommunicator")))
