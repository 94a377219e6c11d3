"""``python -m laminae`` is the same as ``laminae``."""

from laminae._cli.main import main

if __name__ == "__main__":
    main()
