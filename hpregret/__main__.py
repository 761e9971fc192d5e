from hpregret.cli import main

main()
