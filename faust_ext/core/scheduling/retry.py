from faust_ext.options import Retry as Retry
