"""Where the supported versions of torch give different values. We follow the one that is installed."""

import torch

# Whether fbgemm adds the zero point before it rounds. With an odd one, that sends ties the other way.
FBGEMM_SHIFTS_FIRST = torch.__version__ < "2.14"
SOFTSHRINK_ROUNDS_ITS_AMOUNT = torch.__version__ >= "2.14"
