from leakmatrix.cli.app import main

main()
