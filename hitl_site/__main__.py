import sys

from hitl_site.manage import main

if __name__ == "__main__":
    main(["sayso", *sys.argv[1:]])
