from unischema_io.cli import main

if __name__ == "__main__":
    main(prog_name="unischema-io")
