"""The stages that commands make their steps of. A new stage needs its own file, and a line here."""

from .check import Check, TestConfig
from .move import DemoteFirst, MoveAway
from .release import Release
from .reload import ReloadFiles, ReloadParameters
from .start import Start
from .stop import CleanUp, Stop
from .verify import Recheck, Verify

TEST_CONFIG = TestConfig()
CHECK = Check()
CHECKS = TEST_CONFIG, CHECK
DEMOTE = DemoteFirst()
MOVE_AWAY = MoveAway()
MOVES = DEMOTE, MOVE_AWAY
STOP = Stop()
CLEAN_UP = CleanUp()
START = Start()
RELOAD_FILES = ReloadFiles()
RELOAD_PARAMETERS = ReloadParameters()
VERIFY = Verify(has_canary=False)
VERIFY_WITH_CANARY = Verify(has_canary=True)
RELEASE = Release()
RECHECK = Recheck()
