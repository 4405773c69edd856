from isotach import memory


def test_memory_and_cores_are_the_jobs_allotment(tmp_path, monkeypatch):
    (tmp_path / "slurm/job/step").mkdir(parents=True)
    (tmp_path / "slurm/job/step/memory.max").write_text("max\n")
    (tmp_path / "slurm/job/memory.max").write_text(f"{2**29}\n")
    (tmp_path / "own").write_text("0::/slurm/job/step\n")
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    assert memory.allotted_memory() == 2**29
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "256")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert (memory.allotted_memory(), memory.allotted_cores()) == (2**28, 1)
