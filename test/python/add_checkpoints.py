"""Records a checkpoint for each rule and format that has none. Those that exist never change."""

from support import kept

if __name__ == "__main__":
    kept.FOLDER.mkdir(exist_ok=True)
    for path in kept.wanted():
        if not path.exists():
            kept.record(path)
            print(f"added {path.name}")
