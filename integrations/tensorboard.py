"""Log a search to TensorBoard: `train.run(callbacks=[Tracker("runs/board")])`."""

import os
from pathlib import Path

from integrations.extras import needs_extra
from integrations.tracking import BaseTracker, Update

with needs_extra("tensorboard"):
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
    from torch.utils.tensorboard import SummaryWriter

_STATUS = {"complete": api_pb2.STATUS_SUCCESS, "failed": api_pb2.STATUS_FAILURE}


class Tracker(BaseTracker):
    """A folder of event files for each trial, with its parameters for the HParams tab.

    Args:
        folder: What `tensorboard --logdir` is to be given. Each search gets a folder in it.
    """

    def __init__(self, folder: str | os.PathLike[str] = "runs/tensorboard") -> None:
        self._folder = Path(folder).expanduser().resolve()
        super().__init__(str(self._folder))

    def write(self, update: Update) -> None:
        search = f"{update.search}-{update.key[:6]}"
        params = {name: v if isinstance(v, int | float | str) else str(v) for name, v in update.params.items()}
        with SummaryWriter(str(self._folder / search / update.name)) as writer:
            for step, metrics in [*update.points, (update.jobs[-1], update.result)]:
                for name, value in metrics.items():
                    writer.add_scalar(name, value, step)
            writer.add_text("state", update.state, update.jobs[-1])
            assert writer.file_writer
            writer.file_writer.add_summary(summary_v2.hparams_pb(params, trial_id=update.key))
            writer.file_writer.add_summary(_ending(_STATUS.get(update.state, api_pb2.STATUS_UNKNOWN)))


def _ending(status: int) -> Summary:
    data = plugin_data_pb2.HParamsPluginData(session_end_info=plugin_data_pb2.SessionEndInfo(status=status))
    return Summary(value=[{"tag": metadata.SESSION_END_INFO_TAG, "metadata": metadata.create_summary_metadata(data)}])
