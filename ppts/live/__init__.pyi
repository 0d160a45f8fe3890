from .logs import Log as Log
from .logs import read_contexts as read_contexts
from .logs import read_log as read_log
from .offpolicy import SupportWarning as SupportWarning
from .offpolicy import evaluate as evaluate
from .offpolicy import replay as replay
from .study import Study as Study
from .writing import write_csv as write_csv
