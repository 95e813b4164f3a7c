from synthct.cli.main import main

raise SystemExit(main())
