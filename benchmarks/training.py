"""Times a training step and its data: python benchmarks/training.py BUNDLE DATA [COPIES of each case]"""

import resource
import sys
import tempfile
from pathlib import Path

from ignite.engine import Events
from ignite.handlers import Timer
from monai.bundle import ConfigParser

from synthct.cases import find_cases
from synthct.catalogue import find_bundle, read_json

with tempfile.TemporaryDirectory() as scratch:
    root, data = find_bundle(sys.argv[1]), Path(scratch) / "data"
    for case in find_cases(sys.argv[2], "train"):
        for copy in range(int(sys.argv[3]) if len(sys.argv) > 3 else 1):
            (data / f"{copy}{case.name}").mkdir(parents=True)
            for file in case.iterdir():
                (data / f"{copy}{case.name}" / file.name).symlink_to(file.resolve())
    parser = ConfigParser(read_json(root / "configs/train.json"))
    parser.update({"bundle_root": root, "dataset_dir": data, "output_dir": Path(scratch) / "new"})
    parser["settings"].update(epochs=1, epoch_length=70, folds=0, from_scratch=True)
    trainer = parser.get_parsed_content("train#trainer")
    # The first ten steps warm up, and fill the pool of deformed chests.
    warm = Events.ITERATION_COMPLETED(once=10)
    loading = Timer().attach(trainer, warm, Events.GET_BATCH_COMPLETED, Events.GET_BATCH_STARTED)
    whole = Timer().attach(trainer, warm, Events.ITERATION_COMPLETED, Events.GET_BATCH_STARTED)
    trainer.run()
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{whole.total / 60:.3f} s a step, {100 * loading.total / whole.total:.0f}% of it data; {peak_gb:.2f} GB")
