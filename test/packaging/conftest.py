def pytest_addoption(parser):
    parser.addoption(
        "--from-git",
        action="store_true",
        help="install HEAD with `pip install git+file://...`, in place of the built wheel",
    )
