import sys

try:
    from surestep_lab.cdk.app import main
except ModuleNotFoundError as missing:
    sys.exit(f"{missing} in {sys.executable}. Run make setup, then: source .venv/bin/activate")

main()
