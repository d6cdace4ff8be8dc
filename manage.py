#!/usr/bin/env python
import sys

from hitl_site.manage import main

if __name__ == "__main__":
    main(sys.argv)
